# A pinned guest on 1 GiB pages, with an SR-IOV port on the same NUMA cell.
# In fleet.yaml, nfv-1 and nfv-2 can take it.
instance: router-2
project_id: telco
flavor:
  name: nfv.small
  vcpus: 4
  memory_mb: 8192
  root_gb: 20
  extra_specs:
    hw:cpu_policy: dedicated
    hw:mem_page_size: 1GB
ports:
  - {id: uplink, vnic_type: direct, physnet: physnet1, numa_affinity_policy: required}
