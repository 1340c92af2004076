version: 1
aggregates:
- name: zone
  hosts: [a, b]
  metadata: {availability_zone: az1}
device_profiles:
- name: one-gpu
  groups:
  - {"resources:PGPU": "1"}
hosts:
- name: a
  cpu_dedicated_set: "1-2,4-5,7-8,10-11"
  cpu_shared_set: "0,3,6,9"
  cells:
  - id: 0
    socket: 0
    cores: [[0, 6], [1, 7], [2, 8]]
    memory_mb: 32768
    hugepages: {1048576: 4}
  - id: 1
    socket: 1
    cores: [[3, 9], [4, 10], [5, 11]]
    memory_mb: 32768
    hugepages: {1048576: 4}
  devices:
  - address: "0000:10:00.0"
    vendor_id: "8086"
    product_id: "1572"
    type: type-PF
    cell: 0
    tags: {physical_network: physnet0}
  - address: "0000:10:00.1"
    vendor_id: "8086"
    product_id: "154c"
    type: type-VF
    cell: 0
    parent: "0000:10:00.0"
    tags: {physical_network: physnet0}
  - address: "0000:10:00.2"
    vendor_id: "8086"
    product_id: "154c"
    type: type-VF
    cell: 0
    parent: "0000:10:00.0"
    tags: {physical_network: physnet0}
  - address: "0000:11:00.0"
    vendor_id: "10de"
    product_id: "20b5"
    cell: 0
    resource_class: PGPU
  - address: "0000:11:00.1"
    vendor_id: "10de"
    product_id: "20b5"
    cell: 0
    resource_class: PGPU
  - address: "0000:12:00.0"
    vendor_id: "1172"
    product_id: "09c4"
    cell: 0
    resource_class: FPGA
    functions: {zip: 2, aes: 1}
    configured: [zip]
  link_groups: [["0000:11:00.0", "0000:11:00.1"]]
  allocations:
  - instance: zipper
    claimed_at: "2026-12-25T09:33:51.254847Z"
    resources: {VCPU: 2, MEMORY_MB: 2048}
    cells:
    - guest_cell: 0
      host_cell: 0
      vcpus: [0, 1]
      reserved_cpus: []
      memory_mb: 2048
    devices:
    - {address: "0000:12:00.0", guest_cell: 0, function: zip}
    reconfigurations:
    - address: "0000:12:00.0"
      program: [zip]
      replaces: [aes]
    request:
      flavor:
        vcpus: 2
        memory_mb: 2048
        extra_specs: {"hw:numa_nodes": "1", "accel:functions.0": zip}
  - instance: "größer"
    server_group: pair
    claimed_at: "2026-12-25T09:33:51.258869Z"
    resources: {VCPU: 2, MEMORY_MB: 2048}
    devices:
    - {address: "0000:11:00.0", requester: one-gpu}
    request:
      flavor:
        vcpus: 2
        memory_mb: 2048
        extra_specs: {"accel:device_profile": one-gpu}
      server_group: {name: pair, policy: affinity}
  - instance: mover
    project_id: p
    role: source
    claimed_at: "2026-12-25T09:33:51.265442Z"
    resources: {PCPU: 2, MEMORY_MB: 2048}
    cells:
    - guest_cell: 0
      host_cell: 0
      vcpus: [0, 1]
      pins: {0: 1, 1: 7}
      reserved_cpus: []
      memory_mb: 2048
      page_size_kb: 1048576
    devices:
    - {address: "0000:10:00.1", requester: port-0}
    request:
      flavor:
        vcpus: 2
        memory_mb: 2048
        extra_specs: {"hw:cpu_policy": dedicated, "hw:mem_page_size": "1GB"}
      ports:
      - {vnic_type: direct, physnet: physnet0}
      project_id: p
- name: b
  cpu_dedicated_set: "1-2,4-5,7-8,10-11"
  cpu_shared_set: "0,3,6,9"
  cells:
  - id: 0
    socket: 0
    cores: [[0, 6], [1, 7], [2, 8]]
    memory_mb: 32768
    hugepages: {1048576: 4}
  - id: 1
    socket: 1
    cores: [[3, 9], [4, 10], [5, 11]]
    memory_mb: 32768
    hugepages: {1048576: 4}
  devices:
  - address: "0000:10:00.0"
    vendor_id: "8086"
    product_id: "1572"
    type: type-PF
    cell: 0
    tags: {physical_network: physnet0}
  - address: "0000:10:00.1"
    vendor_id: "8086"
    product_id: "154c"
    type: type-VF
    cell: 0
    parent: "0000:10:00.0"
    tags: {physical_network: physnet0}
  - address: "0000:10:00.2"
    vendor_id: "8086"
    product_id: "154c"
    type: type-VF
    cell: 0
    parent: "0000:10:00.0"
    tags: {physical_network: physnet0}
  - address: "0000:11:00.0"
    vendor_id: "10de"
    product_id: "20b5"
    cell: 0
    resource_class: PGPU
  - address: "0000:11:00.1"
    vendor_id: "10de"
    product_id: "20b5"
    cell: 0
    resource_class: PGPU
  - address: "0000:12:00.0"
    vendor_id: "1172"
    product_id: "09c4"
    cell: 0
    resource_class: FPGA
    functions: {zip: 2, aes: 1}
    configured: [aes]
  link_groups: [["0000:11:00.0", "0000:11:00.1"]]
  allocations:
  - instance: mover
    project_id: p
    role: destination
    claimed_at: "2026-12-25T09:33:51.265442Z"
    resources: {PCPU: 2, MEMORY_MB: 2048}
    cells:
    - guest_cell: 0
      host_cell: 0
      vcpus: [0, 1]
      pins: {0: 1, 1: 7}
      reserved_cpus: []
      memory_mb: 2048
      page_size_kb: 1048576
    devices:
    - {address: "0000:10:00.1", requester: port-0}
    request:
      operation: migrate
      flavor:
        vcpus: 2
        memory_mb: 2048
        extra_specs: {"hw:cpu_policy": dedicated, "hw:mem_page_size": "1GB"}
      ports:
      - {vnic_type: direct, physnet: physnet0}
      project_id: p
- name: old
  enabled: false
  cells:
  - id: 0
    socket: 0
    cores: [[0, 4], [1, 5]]
    memory_mb: 32768
  - id: 1
    socket: 1
    cores: [[2, 6], [3, 7]]
    memory_mb: 32768
