train: images
val: images
names:
  0: a<b&"c
  1: ship
  2: 油罐
