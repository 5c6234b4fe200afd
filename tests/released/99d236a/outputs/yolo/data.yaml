# 'model-labelled by demo'
train: images
val: images
names:
  0: dead
  1: live
