<device>
  <name>pci_0000_81_00_0</name>
  <path>/sys/devices/pci0000:80/0000:80:01.1/0000:81:00.0</path>
  <parent>pci_0000_80_01_1</parent>
  <capability type='pci'>
    <domain>0</domain>
    <bus>129</bus>
    <slot>0</slot>
    <function>0</function>
    <product id='0x1572'/>
    <vendor id='0x8086'/>
    <capability type='virt_functions' maxCount='64'>
      <address domain='0x0000' bus='0x81' slot='0x02' function='0x0'/>
      <address domain='0x0000' bus='0x81' slot='0x02' function='0x1'/>
    </capability>
    <iommuGroup number='40'/>
    <numa node='1'/>
  </capability>
</device>

<device>
  <name>pci_0000_81_02_0</name>
  <path>/sys/devices/pci0000:80/0000:80:01.1/0000:81:02.0</path>
  <parent>pci_0000_80_01_1</parent>
  <capability type='pci'>
    <domain>0</domain>
    <bus>129</bus>
    <slot>2</slot>
    <function>0</function>
    <product id='0x154c'/>
    <vendor id='0x8086'/>
    <capability type='phys_function'>
      <address domain='0x0000' bus='0x81' slot='0x00' function='0x0'/>
    </capability>
    <iommuGroup number='41'/>
    <numa node='1'/>
  </capability>
</device>

<device>
  <name>pci_0000_81_02_1</name>
  <path>/sys/devices/pci0000:80/0000:80:01.1/0000:81:02.1</path>
  <parent>pci_0000_80_01_1</parent>
  <capability type='pci'>
    <domain>0</domain>
    <bus>129</bus>
    <slot>2</slot>
    <function>1</function>
    <product id='0x154c'/>
    <vendor id='0x8086'/>
    <capability type='phys_function'>
      <address domain='0x0000' bus='0x81' slot='0x00' function='0x0'/>
    </capability>
    <iommuGroup number='42'/>
    <numa node='1'/>
  </capability>
</device>

<device>
  <name>net_ens1f0_02_00_00_00_00_01</name>
  <path>/sys/devices/pci0000:80/0000:80:01.1/0000:81:00.0/net/ens1f0</path>
  <parent>pci_0000_81_00_0</parent>
  <capability type='net'>
    <interface>ens1f0</interface>
  </capability>
</device>
