<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xff" complete_cpuset="0xff" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0xff" allowed_nodeset="0x3" gp_index="35">
    <info name="HostName" value="gpu-1"/>
    <info name="Architecture" value="x86_64"/>
    <object type="Package" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x1" complete_nodeset="0x1" gp_index="17">
      <object type="NUMANode" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x1" complete_nodeset="0x1" local_memory="68719476736" gp_index="1"/>
      <object type="Core" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" gp_index="4">
        <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="2"/>
        <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1" gp_index="3"/>
      </object>
      <object type="Core" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x1" complete_nodeset="0x1" gp_index="7">
        <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x1" complete_nodeset="0x1" gp_index="5"/>
        <object type="PU" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x1" complete_nodeset="0x1" gp_index="6"/>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-14]" gp_index="16">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[11-14]" pci_busid="0000:10:01.0" pci_type="0604 [10b5:8747] [0000:0000] 00" gp_index="15">
          <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[12-14]" pci_busid="0000:11:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" gp_index="14">
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[13-13]" pci_busid="0000:12:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" gp_index="10">
              <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" gp_index="9">
                <object type="OSDev" name="nvml0" osdev_type="1" gp_index="8"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[14-14]" pci_busid="0000:12:01.0" pci_type="0604 [10b5:8747] [0000:0000] 00" gp_index="13">
              <object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" gp_index="12">
                <object type="OSDev" name="nvml1" osdev_type="1" gp_index="11"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0xf0" complete_cpuset="0xf0" nodeset="0x2" complete_nodeset="0x2" gp_index="34">
      <object type="NUMANode" os_index="1" cpuset="0xf0" complete_cpuset="0xf0" nodeset="0x2" complete_nodeset="0x2" local_memory="68719476736" gp_index="18"/>
      <object type="Core" os_index="2" cpuset="0x30" complete_cpuset="0x30" nodeset="0x2" complete_nodeset="0x2" gp_index="21">
        <object type="PU" os_index="4" cpuset="0x10" complete_cpuset="0x10" nodeset="0x2" complete_nodeset="0x2" gp_index="19"/>
        <object type="PU" os_index="5" cpuset="0x20" complete_cpuset="0x20" nodeset="0x2" complete_nodeset="0x2" gp_index="20"/>
      </object>
      <object type="Core" os_index="3" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x2" complete_nodeset="0x2" gp_index="24">
        <object type="PU" os_index="6" cpuset="0x40" complete_cpuset="0x40" nodeset="0x2" complete_nodeset="0x2" gp_index="22"/>
        <object type="PU" os_index="7" cpuset="0x80" complete_cpuset="0x80" nodeset="0x2" complete_nodeset="0x2" gp_index="23"/>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[90-94]" gp_index="33">
        <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[91-94]" pci_busid="0000:90:01.0" pci_type="0604 [10b5:8747] [0000:0000] 00" gp_index="32">
          <object type="Bridge" bridge_type="1-1" depth="2" bridge_pci="0000:[92-94]" pci_busid="0000:91:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" gp_index="31">
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[93-93]" pci_busid="0000:92:00.0" pci_type="0604 [10b5:8747] [0000:0000] 00" gp_index="27">
              <object type="PCIDev" pci_busid="0000:93:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" gp_index="26">
                <object type="OSDev" name="nvml2" osdev_type="1" gp_index="25"/>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" depth="3" bridge_pci="0000:[94-94]" pci_busid="0000:92:01.0" pci_type="0604 [10b5:8747] [0000:0000] 00" gp_index="30">
              <object type="PCIDev" pci_busid="0000:94:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" gp_index="29">
                <object type="OSDev" name="nvml3" osdev_type="1" gp_index="28"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="OSDev" nbobjs="4" kind="9" name="NVLinkBandwidth" indexing="gp">
    <indexes length="11">8 11 25 28 </indexes>
    <u64values length="13">0 300000 0 0 </u64values>
    <u64values length="13">300000 0 0 0 </u64values>
    <u64values length="13">0 0 0 300000 </u64values>
    <u64values length="13">0 0 300000 0 </u64values>
  </distances2>
</topology>
