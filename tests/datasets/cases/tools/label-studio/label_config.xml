<View>
  <Image name="image" value="$image" zoom="true" zoomControl="true" />
  <RectangleLabels name="label" toName="image" canRotate="true">
    <Label value="a&lt;b&amp;&quot;c" />
    <Label value="ship" />
    <Label value="油罐" />
  </RectangleLabels>
  <Choices name="rretina_flag" toName="image" perRegion="true" showInline="true">
    <Choice value="difficult" />
    <Choice value="ignore" />
  </Choices>
</View>
