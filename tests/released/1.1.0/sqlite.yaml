version: 1
aggregates:
- name: zone
  hosts: [a, b]
  metadata: {availability_zone: az1}
device_profiles:
- name: one-gpu
  groups:
  - {"resources:PGPU": "1"}
shared_providers:
- name: ceph
  resources: {DISK_GB: 100}
  hosts: [racked]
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
    claimed_at: "2026-12-31T06:37:53.213653Z"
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
    claimed_at: "2026-12-31T06:37:53.218071Z"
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
    claimed_at: "2026-12-31T06:37:53.225677Z"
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
    claimed_at: "2026-12-31T06:37:53.225677Z"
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
- name: racked
  cpu_dedicated_set: "2-7,10-15,18-23,26-31"
  cpu_shared_set: "0-1,8-9,16-17,24-25"
  resources: {CUSTOM_LICENCE: 1}
  metrics: {inlet.celsius: 24}
  labels: {rack: r1}
  cells:
  - id: 0
    socket: 0
    cores: [[0, 16], [1, 17], [2, 18], [3, 19], [4, 20], [5, 21], [6, 22], [7, 23]]
    memory_mb: 32768
  - id: 1
    socket: 1
    cores: [[8, 24], [9, 25], [10, 26], [11, 27], [12, 28], [13, 29], [14, 30], [15, 31]]
    memory_mb: 32768
  devices:
  - address: "0000:10:00.0"
    vendor_id: "10de"
    product_id: "20b5"
    cell: 0
    resource_class: PGPU
    slots: 8
    slices:
      "1g.10gb":
        size: 1
        starts: [0, 1, 2, 3, 4, 5, 6]
      "1g.10gb+me":
        size: 1
        starts: [0, 1, 2, 3, 4, 5, 6]
        max: 1
      "1g.20gb": {size: 2}
      "2g.20gb":
        size: 2
        starts: [0, 2, 4]
      "3g.40gb": {size: 4}
      "4g.40gb":
        size: 4
        starts: [0]
      "7g.80gb": {size: 8}
  - address: "0000:11:00.0"
    vendor_id: "8086"
    product_id: "1572"
    type: type-PF
    cell: 0
    tags: {physical_network: physnet1}
  - address: "0000:11:00.1"
    vendor_id: "8086"
    product_id: "154c"
    type: type-VF
    cell: 0
    parent: "0000:11:00.0"
    tags: {physical_network: physnet1}
  - address: "0000:11:00.2"
    vendor_id: "8086"
    product_id: "154c"
    type: type-VF
    cell: 0
    parent: "0000:11:00.0"
    tags: {physical_network: physnet1}
  - address: "0000:11:00.3"
    vendor_id: "8086"
    product_id: "154c"
    type: type-VF
    cell: 0
    parent: "0000:11:00.0"
    tags: {physical_network: physnet1}
  - address: "0000:11:00.4"
    vendor_id: "8086"
    product_id: "154c"
    type: type-VF
    cell: 0
    parent: "0000:11:00.0"
    tags: {physical_network: physnet1}
    enabled: false
  - address: "0000:12:00.0"
    vendor_id: "10de"
    product_id: "2330"
    cell: 0
    resource_class: PGPU
  providers:
  - name: vgpus
    resources: {VGPU: 2}
    cell: 0
  - name: "0000:11:00.0"
    resources: {NET_BW_EGR_KILOBIT_PER_SEC: 1000, NET_BW_IGR_KILOBIT_PER_SEC: 1000}
    traits: [CUSTOM_PHYSNET_PHYSNET1, CUSTOM_VNIC_TYPE_DIRECT]
    cell: 0
    device: "0000:11:00.0"
  allocations:
  - instance: sliced
    project_id: p
    server_group: spread
    claimed_at: "2026-12-31T06:37:53.246765Z"
    resources: {VCPU: 2, MEMORY_MB: 512}
    devices:
    - {address: "0000:10:00.0", slice: "3g.40gb", start: 4}
    providers:
    - name: ceph
      resources: {DISK_GB: 10}
    - name: vgpus
      resources: {VGPU: 1}
    request:
      flavor:
        vcpus: 2
        memory_mb: 512
        root_gb: 10
        extra_specs: {"accel:slices": "3g.40gb", "resources:VGPU": "1"}
      project_id: p
      server_group:
        name: spread
        scopes:
        - {label: rack, policy: affinity}
  - instance: spot
    project_id: p
    claimed_at: "2026-12-31T06:37:53.246765Z"
    priority: -1
    preemptible: true
    resources: {VCPU: 2, MEMORY_MB: 512, CUSTOM_LICENCE: 1}
    request:
      flavor:
        vcpus: 2
        memory_mb: 512
        extra_specs: {"resources:CUSTOM_LICENCE": "1"}
      project_id: p
      priority: -1
      preemptible: true
  - instance: shrinks
    project_id: p
    role: source
    claimed_at: "2026-12-31T06:37:53.288163Z"
    request_id: boot
    request_digest: "0343b42c4a887973"
    attach_request_ids: [attach]
    resources: {PCPU: 4, MEMORY_MB: 512}
    cells:
    - guest_cell: 0
      host_cell: 0
      vcpus: [0, 1, 2, 3]
      pins: {0: 2, 1: 18, 2: 3, 3: 19}
      reserved_cpus: []
      memory_mb: 512
    devices:
    - {address: "0000:11:00.1", requester: fast}
    - {address: "0000:12:00.0", requester: gpu, request_id: attach}
    providers:
    - name: "0000:11:00.0"
      resources: {NET_BW_EGR_KILOBIT_PER_SEC: 100}
      requester: fast
    layout:
      sockets: 1
      threads: 2
      cell_slots: {0: 1}
      devices:
      - {cell: 0, slot: 0}
      - {}
    metadata: {owner: ops}
    request:
      flavor:
        vcpus: 4
        memory_mb: 512
        extra_specs: {"hw:cpu_policy": dedicated}
      ports:
      - id: fast
        vnic_type: direct
        physnet: physnet1
        resource_request:
          resources: {NET_BW_EGR_KILOBIT_PER_SEC: 100}
      project_id: p
      attached_devices: {gpu: 1}
  - instance: shrinks
    project_id: p
    role: destination
    claimed_at: "2026-12-31T06:37:53.288163Z"
    earlier_request_ids: [boot]
    attach_request_ids: [attach]
    resources: {PCPU: 2, MEMORY_MB: 512}
    cells:
    - guest_cell: 0
      host_cell: 0
      vcpus: [0, 1]
      pins: {0: 2, 1: 18}
      reserved_cpus: []
      memory_mb: 512
    devices:
    - {address: "0000:11:00.1", requester: fast}
    - {address: "0000:12:00.0", requester: gpu, request_id: attach}
    providers:
    - name: "0000:11:00.0"
      resources: {NET_BW_EGR_KILOBIT_PER_SEC: 100}
      requester: fast
    layout:
      sockets: 1
      threads: 2
      cell_slots: {0: 1}
      devices:
      - {cell: 0, slot: 0}
      - {}
    metadata: {owner: ops}
    request:
      operation: resize
      flavor:
        vcpus: 2
        memory_mb: 512
        extra_specs: {"hw:cpu_policy": dedicated}
      ports:
      - id: fast
        vnic_type: direct
        physnet: physnet1
        resource_request:
          resources: {NET_BW_EGR_KILOBIT_PER_SEC: 100}
      project_id: p
      in_place: true
      attached_devices: {gpu: 1}
  - instance: waits
    project_id: p
    claimed_at: "2026-12-31T06:37:53.293119Z"
    waits_for: [spot]
    resources: {VCPU: 2, MEMORY_MB: 512, CUSTOM_LICENCE: 1}
    request:
      flavor:
        vcpus: 2
        memory_mb: 512
        extra_specs: {"resources:CUSTOM_LICENCE": "1"}
      project_id: p
  - instance: held/slot-2
    project_id: p
    claimed_at: "2026-12-31T06:37:53.334336Z"
    slot: held/slot-2
    resources: {VCPU: 2, MEMORY_MB: 512}
    request:
      flavor: {vcpus: 2, memory_mb: 512}
      project_id: p
    reservation:
      name: held
      count: 2
      request:
        flavor: {vcpus: 2, memory_mb: 512}
        project_id: p
  - instance: in-slot
    project_id: p
    claimed_at: "2026-12-31T06:37:53.341383Z"
    slot: held/slot-1
    resources: {VCPU: 2, MEMORY_MB: 512}
    request:
      flavor: {vcpus: 2, memory_mb: 512}
      project_id: p
    reservation:
      name: held
      count: 2
      request:
        flavor: {vcpus: 2, memory_mb: 512}
        project_id: p
