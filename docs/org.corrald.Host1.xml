<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
 "http://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!-- docs/dbus.md describes each member. A test compares this file with the live service. -->
<node>
  <interface name="org.corrald.Host1">
    <method name="Launch">
      <arg name="policy" type="s" direction="in"/>
      <arg name="cwd" type="s" direction="in"/>
      <arg name="argv" type="as" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="session" type="o" direction="out"/>
    </method>
    <method name="LaunchAgent">
      <arg name="policy" type="s" direction="in"/>
      <arg name="cwd" type="s" direction="in"/>
      <arg name="prompt" type="s" direction="in"/>
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="session" type="o" direction="out"/>
    </method>
    <method name="ListSessions">
      <arg name="sessions" type="aa{sv}" direction="out"/>
    </method>
    <method name="ListPolicies">
      <arg name="names" type="as" direction="out"/>
    </method>
    <method name="Check">
      <arg name="policy" type="s" direction="in"/>
      <arg name="cwd" type="s" direction="in"/>
      <arg name="tool_name" type="s" direction="in"/>
      <arg name="tool_input" type="s" direction="in"/>
      <arg name="decision" type="a{sv}" direction="out"/>
    </method>
    <method name="Reload">
      <arg name="need_restart" type="ao" direction="out"/>
    </method>
    <method name="ListDenials">
      <arg name="denials" type="aa{sv}" direction="out"/>
    </method>
    <method name="ListApprovals">
      <arg name="approvals" type="aa{sv}" direction="out"/>
    </method>
    <method name="Answer">
      <arg name="approval" type="s" direction="in"/>
      <arg name="choice" type="s" direction="in"/>
    </method>
    <method name="Watch">
    </method>
    <method name="ListLogs">
      <arg name="everyone" type="b" direction="in"/>
      <arg name="names" type="as" direction="out"/>
    </method>
    <method name="OpenLog">
      <arg name="name" type="s" direction="in"/>
      <arg name="file" type="h" direction="out"/>
    </method>
    <signal name="SessionStarted">
      <arg name="session" type="o"/>
    </signal>
    <signal name="SessionEnded">
      <arg name="session" type="o"/>
    </signal>
    <signal name="Denied">
      <arg name="session" type="o"/>
      <arg name="seq" type="t"/>
    </signal>
    <signal name="ApprovalRequested">
      <arg name="session" type="o"/>
      <arg name="approval" type="s"/>
    </signal>
    <signal name="ApprovalClosed">
      <arg name="session" type="o"/>
      <arg name="approval" type="s"/>
    </signal>
    <property name="Version" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
  </interface>
  <interface name="org.corrald.Session1">
    <method name="Send">
      <arg name="prompt" type="s" direction="in"/>
    </method>
    <method name="Interrupt">
    </method>
    <method name="SetPermissionMode">
      <arg name="mode" type="s" direction="in"/>
    </method>
    <method name="SetMcpPermissionModeOverride">
      <arg name="server" type="s" direction="in"/>
      <arg name="mode" type="s" direction="in"/>
    </method>
    <method name="SetModel">
      <arg name="model" type="s" direction="in"/>
    </method>
    <method name="Pause">
    </method>
    <method name="Resume">
    </method>
    <method name="Stop">
    </method>
    <property name="CostUsd" type="d" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="EndReason" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="ExitStatus" type="i" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="Id" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="Kind" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="Mode" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="Output" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="Policy" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="Result" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="State" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="TerminalReason" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="Usage" type="a{st}" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
    <property name="User" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="Workspace" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="invalidates"/>
    </property>
  </interface>
</node>
