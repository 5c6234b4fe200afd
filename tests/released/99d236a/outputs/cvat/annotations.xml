<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta>
    <task>
      <name>model-labelled by demo</name>
      <size>2</size>
      <mode>annotation</mode>
      <labels>
        <label>
          <name>dead</name>
          <type>any</type>
          <attributes>
            <attribute>
              <name>difficult</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
            <attribute>
              <name>ignore</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
            <attribute>
              <name>score</name>
              <mutable>False</mutable>
              <input_type>text</input_type>
              <default_value />
              <values />
            </attribute>
          </attributes>
        </label>
        <label>
          <name>live</name>
          <type>any</type>
          <attributes>
            <attribute>
              <name>difficult</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
            <attribute>
              <name>ignore</name>
              <mutable>False</mutable>
              <input_type>checkbox</input_type>
              <default_value>false</default_value>
              <values>false</values>
            </attribute>
            <attribute>
              <name>score</name>
              <mutable>False</mutable>
              <input_type>text</input_type>
              <default_value />
              <values />
            </attribute>
          </attributes>
        </label>
      </labels>
    </task>
  </meta>
  <image id="0" name="val0.png" width="192" height="192">
    <box label="live" source="auto" occluded="0" z_order="0" xtl="28.6806" ytl="16.8182" xbr="44.8456" ybr="55.8068" rotation="128.592106">
      <attribute name="score">0.9494</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="29.8678" ytl="77.8615" xbr="47.1356" ybr="112.7265" rotation="190.742075">
      <attribute name="score">0.9294</attribute>
    </box>
    <box label="dead" source="auto" occluded="0" z_order="0" xtl="138.7427" ytl="19.9303" xbr="176.4665" ybr="36.3774" rotation="74.451453">
      <attribute name="score">0.9287</attribute>
    </box>
    <box label="dead" source="auto" occluded="0" z_order="0" xtl="138.9164" ytl="85.0181" xbr="176.3020" ybr="101.3573" rotation="12.921012">
      <attribute name="score">0.9254</attribute>
    </box>
    <box label="dead" source="auto" occluded="0" z_order="0" xtl="17.0307" ytl="145.8129" xbr="51.4961" ybr="161.7882" rotation="336.220310">
      <attribute name="score">0.8899</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="91.3614" ytl="143.2659" xbr="107.6104" ybr="183.5515" rotation="102.569487">
      <attribute name="score">0.8852</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="87.5370" ytl="12.3235" xbr="104.1965" ybr="50.8533" rotation="215.031853">
      <attribute name="score">0.8721</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="90.1074" ytl="70.4982" xbr="106.2478" ybr="110.3599" rotation="88.545667">
      <attribute name="score">0.8572</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="150.6409" ytl="141.0303" xbr="166.4682" ybr="174.7804" rotation="26.293815">
      <attribute name="score">0.7912</attribute>
    </box>
  </image>
  <image id="1" name="val1.png" width="192" height="192">
    <box label="dead" source="auto" occluded="0" z_order="0" xtl="76.4630" ytl="153.8428" xbr="110.4687" ybr="171.3604" rotation="284.178371">
      <attribute name="score">0.9408</attribute>
    </box>
    <box label="dead" source="auto" occluded="0" z_order="0" xtl="139.3268" ytl="26.0699" xbr="176.0204" ybr="43.4775" rotation="292.371640">
      <attribute name="score">0.9141</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="83.3346" ytl="5.5216" xbr="99.2468" ybr="42.8071" rotation="299.573777">
      <attribute name="score">0.9061</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="22.4237" ytl="3.0943" xbr="38.9535" ybr="44.0188" rotation="61.075187">
      <attribute name="score">0.8965</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="27.3484" ytl="79.6681" xbr="43.3165" ybr="118.8301" rotation="226.975095">
      <attribute name="score">0.8735</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="94.4386" ytl="81.2171" xbr="110.5970" ybr="122.0980" rotation="47.743211">
      <attribute name="score">0.8392</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="146.6243" ytl="78.2584" xbr="163.0405" ybr="118.6396" rotation="266.516204">
      <attribute name="score">0.7423</attribute>
    </box>
    <box label="dead" source="auto" occluded="0" z_order="0" xtl="144.0215" ytl="152.5886" xbr="178.8858" ybr="169.1274" rotation="29.449774">
      <attribute name="score">0.702</attribute>
    </box>
    <box label="live" source="auto" occluded="0" z_order="0" xtl="16.8230" ytl="144.6476" xbr="33.3249" ybr="184.4090" rotation="103.799444">
      <attribute name="score">0.6666</attribute>
    </box>
  </image>
</annotations>
