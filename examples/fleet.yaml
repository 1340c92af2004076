# Four unlike hosts in two zones. doc/documents.rst describes every key.
version: 1

aggregates:
  - {name: rack-1, hosts: [nfv-1, nfv-2], metadata: {availability_zone: az1}}
  - {name: rack-2, hosts: [gpu-1, web-1], metadata: {availability_zone: az2}}
  - {name: nfv, hosts: [nfv-1, nfv-2], metadata: {nfv: "true"}}

hosts:
  # Two sockets with SMT, 1 GiB pages, and an SR-IOV NIC on the second socket.
  - name: nfv-1
    cpu_shared_set: 0,8,16,24          # one core of each cell is for floating guests
    cpu_dedicated_set: 1-7,9-15,17-23,25-31
    reserved_host_memory_mb: 4096
    disk_gb: 900
    traits: [HW_CPU_X86_AVX2]
    cells:
      - id: 0
        socket: 0
        cores: [[0, 16], [1, 17], [2, 18], [3, 19], [4, 20], [5, 21], [6, 22], [7, 23]]
        memory_mb: 65536               # huge pages included
        hugepages: {1048576: 48}       # page size in KiB: number of pages
      - id: 1
        socket: 1
        cores: [[8, 24], [9, 25], [10, 26], [11, 27], [12, 28], [13, 29], [14, 30], [15, 31]]
        memory_mb: 65536
        hugepages: {1048576: 48}
    devices:
      - {address: "0000:81:00.0", type: type-PF, vendor_id: "8086", product_id: "1572", cell: 1,
         tags: {physical_network: physnet1}}
      - &vf-of-nfv-1
        address: "0000:81:02.0"
        type: type-VF
        vendor_id: "8086"
        product_id: "154c"
        cell: 1
        parent: "0000:81:00.0"
        tags: {physical_network: physnet1}
      - {<<: *vf-of-nfv-1, address: "0000:81:02.1"}    # the same, but for its address
      - {<<: *vf-of-nfv-1, address: "0000:81:02.2"}
      - {<<: *vf-of-nfv-1, address: "0000:81:02.3"}
    allocations:                       # what runs here; free CPUs, pages and devices follow from it
      - instance: router-1
        project_id: telco
        flavor: nfv.small
        resources: {PCPU: 4, MEMORY_MB: 8192, DISK_GB: 20}
        cells:
          - guest_cell: 0
            host_cell: 1
            vcpus: [0, 1, 2, 3]
            pins: {0: 9, 1: 25, 2: 10, 3: 26}          # guest CPU: host CPU
            memory_mb: 8192
            page_size_kb: 1048576
        devices:
          - {address: "0000:81:02.0"}

  # Smaller, with two page sizes, and its NIC on the first socket.
  - name: nfv-2
    cpu_shared_set: 0,6,12,18
    cpu_dedicated_set: 1-5,7-11,13-17,19-23
    reserved_host_memory_mb: 4096
    disk_gb: 450
    traits: [HW_CPU_X86_AVX2]
    cells:
      - id: 0
        socket: 0
        cores: [[0, 12], [1, 13], [2, 14], [3, 15], [4, 16], [5, 17]]
        memory_mb: 49152
        hugepages: {2048: 4096, 1048576: 24}
      - id: 1
        socket: 1
        cores: [[6, 18], [7, 19], [8, 20], [9, 21], [10, 22], [11, 23]]
        memory_mb: 49152
        hugepages: {2048: 4096, 1048576: 24}
    devices:
      - {address: "0000:18:00.0", type: type-PF, vendor_id: "15b3", product_id: "1017", cell: 0,
         tags: {physical_network: physnet1}}
      - &vf-of-nfv-2
        address: "0000:18:00.2"
        type: type-VF
        vendor_id: "15b3"
        product_id: "1018"
        cell: 0
        parent: "0000:18:00.0"
        tags: {physical_network: physnet1}
      - {<<: *vf-of-nfv-2, address: "0000:18:00.3"}
    allocations:
      - instance: db-1
        project_id: shop
        flavor: pinned.small
        server_group: db
        resources: {PCPU: 2, MEMORY_MB: 4096, DISK_GB: 40}
        cells:
          - {guest_cell: 0, host_cell: 1, vcpus: [0, 1], pins: {0: 7, 1: 19}, memory_mb: 4096,
             page_size_kb: 2048}

  # A linked pair of GPUs on each socket, and no SR-IOV.
  - name: gpu-1
    cpu_shared_set: 0,8,16,24
    cpu_dedicated_set: 1-7,9-15,17-23,25-31
    reserved_host_memory_mb: 8192
    disk_gb: 1800
    traits: [HW_CPU_X86_AVX2, HW_CPU_X86_AVX512F]
    cells:
      - id: 0
        socket: 0
        cores: [[0, 16], [1, 17], [2, 18], [3, 19], [4, 20], [5, 21], [6, 22], [7, 23]]
        memory_mb: 131072
        hugepages: {1048576: 96}
      - id: 1
        socket: 1
        cores: [[8, 24], [9, 25], [10, 26], [11, 27], [12, 28], [13, 29], [14, 30], [15, 31]]
        memory_mb: 131072
        hugepages: {1048576: 96}
    devices:
      - {address: "0000:3b:00.0", vendor_id: "10de", product_id: "20b5", cell: 0}
      - {address: "0000:3c:00.0", vendor_id: "10de", product_id: "20b5", cell: 0}
      - {address: "0000:af:00.0", vendor_id: "10de", product_id: "20b5", cell: 1}
      - {address: "0000:b0:00.0", vendor_id: "10de", product_id: "20b5", cell: 1}
    link_groups:
      - ["0000:3b:00.0", "0000:3c:00.0"]
      - ["0000:af:00.0", "0000:b0:00.0"]

  # One socket without SMT, for floating guests only.
  - name: web-1
    cpu_shared_set: 0-7
    cpu_allocation_ratio: 8.0
    disk_gb: 450
    cells:
      - {id: 0, socket: 0, cores: [[0], [1], [2], [3], [4], [5], [6], [7]], memory_mb: 65536}
    allocations:
      - {instance: shop-1, project_id: shop, flavor: m1.medium,
         resources: {VCPU: 2, MEMORY_MB: 4096, DISK_GB: 40}}
      - {instance: shop-2, project_id: shop, flavor: m1.medium,
         resources: {VCPU: 2, MEMORY_MB: 4096, DISK_GB: 40}}
