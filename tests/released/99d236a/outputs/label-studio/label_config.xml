<View>
  <Image name="image" value="$image" zoom="true" zoomControl="true" />
  <RectangleLabels name="label" toName="image" canRotate="true">
    <Label value="dead" />
    <Label value="live" />
  </RectangleLabels>
  <Choices name="rretina_flag" toName="image" perRegion="true" showInline="true">
    <Choice value="difficult" />
    <Choice value="ignore" />
  </Choices>
</View>
