<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta>
    <task>
      <id></id>
      <name>default</name>
      <size>3</size>
      <mode>annotation</mode>
      <overlap></overlap>
      <start_frame>0</start_frame>
      <stop_frame>3</stop_frame>
      <frame_filter></frame_filter>
      <z_order>True</z_order>
      <labels>
        <label>
          <name>a&lt;b&amp;"c</name>
          <attributes>
            <attribute>
              <name>difficult</name>
              <mutable>True</mutable>
              <input_type>text</input_type>
              <default_value></default_value>
              <values></values>
            </attribute>
            <attribute>
              <name>ignore</name>
              <mutable>True</mutable>
              <input_type>text</input_type>
              <default_value></default_value>
              <values></values>
            </attribute>
          </attributes>
        </label>
        <label>
          <name>ship</name>
          <attributes>
            <attribute>
              <name>difficult</name>
              <mutable>True</mutable>
              <input_type>text</input_type>
              <default_value></default_value>
              <values></values>
            </attribute>
            <attribute>
              <name>ignore</name>
              <mutable>True</mutable>
              <input_type>text</input_type>
              <default_value></default_value>
              <values></values>
            </attribute>
          </attributes>
        </label>
        <label>
          <name>油罐</name>
          <attributes>
            <attribute>
              <name>difficult</name>
              <mutable>True</mutable>
              <input_type>text</input_type>
              <default_value></default_value>
              <values></values>
            </attribute>
            <attribute>
              <name>ignore</name>
              <mutable>True</mutable>
              <input_type>text</input_type>
              <default_value></default_value>
              <values></values>
            </attribute>
          </attributes>
        </label>
      </labels>
    </task>
  </meta>
  <image id="0" name="quay 1.png" width="230" height="130">
    <box label="ship" occluded="0" outside="0" keyframe="0" xtl="15.00" ytl="35.00" xbr="59.00" ybr="49.00" rotation="0.00" z_order="0">
    </box>
    <box label="油罐" occluded="0" outside="0" keyframe="0" xtl="50.00" ytl="46.00" xbr="94.00" ybr="60.00" rotation="25.00" z_order="0">
    </box>
    <box label='a&lt;b&amp;"c' occluded="0" outside="0" keyframe="0" xtl="85.00" ytl="57.00" xbr="129.00" ybr="71.00" rotation="100.00" z_order="0">
    </box>
    <box label="ship" occluded="0" outside="0" keyframe="0" xtl="120.00" ytl="68.00" xbr="164.00" ybr="82.00" rotation="-160.00" z_order="0">
    </box>
    <box label="ship" occluded="0" outside="0" keyframe="0" xtl="35.00" ytl="80.00" xbr="85.00" ybr="100.00" rotation="-35.00" z_order="0">
    </box>
  </image>
  <image id="1" name="sea.png" width="230" height="130">
  </image>
  <image id="2" name="港&amp;co.png" width="230" height="130">
    <box label="油罐" occluded="0" outside="0" keyframe="0" xtl="50.00" ytl="46.00" xbr="94.00" ybr="60.00" rotation="25.00" z_order="0">
    </box>
    <box label='a&lt;b&amp;"c' occluded="0" outside="0" keyframe="0" xtl="85.00" ytl="57.00" xbr="129.00" ybr="71.00" rotation="100.00" z_order="0">
    </box>
    <box label="油罐" occluded="0" outside="0" keyframe="0" xtl="35.00" ytl="80.00" xbr="85.00" ybr="100.00" rotation="-35.00" z_order="0">
    </box>
  </image>
</annotations>