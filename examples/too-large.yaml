# The guest of request.yaml with three times the CPUs. No host of fleet.yaml can take it.
instance: router-3
flavor:
  name: nfv.large
  vcpus: 12
  memory_mb: 8192
  extra_specs: {hw:cpu_policy: dedicated, hw:mem_page_size: 1GB}
ports:
  - {id: uplink, vnic_type: direct, physnet: physnet1, numa_affinity_policy: required}
