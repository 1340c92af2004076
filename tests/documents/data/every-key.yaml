# A fleet in which every field of the model has a value other than its default.
version: 1
aggregates:
  - {name: edge, hosts: [big, old], metadata: {availability_zone: north, pinned: true}}
device_profiles:
  - name: codec
    groups: [{"resources:FPGA": 1, "trait:CUSTOM_CODEC": required}]
shared_providers:
  - {name: ceph, resources: {DISK_GB: 900}, traits: [CUSTOM_SSD], hosts: [big]}
hosts:
  - name: big
    cpu_dedicated_set: 1-3,5-7,^6
    cpu_shared_set: 0,4
    cpu_allocation_ratio: 2
    ram_allocation_ratio: 1.5
    disk_allocation_ratio: 0.9
    reserved_host_memory_mb: 1024
    reserved_host_cpus: 1
    reserved_host_disk_mb: 2048
    disk_gb: 500
    traits: [CUSTOM_EDGE]
    resources: {CUSTOM_SEAT: 3}
    host_ip: 192.0.2.7
    hypervisor_type: QEMU
    hypervisor_version: 9000000
    supported_instances: [[aarch64, kvm, hvm]]
    cpu_info: {arch: aarch64, features: [sve], topology: {threads: 2}}
    stats: {io_workload: 2, failed_builds: 1}
    metrics: {inlet.celsius: 21.5}
    labels: {rack: r7}
    metadata: {rack: 7, feeds: [a, b], spare: null}
    cells:
      - id: 8
        socket: 1
        cores: [[0, 4], [1, 5], [2, 6], [3, 7]]
        memory_mb: 16384
        small_page_kb: 64
        hugepages: {524288: 8}
        reserved_hugepages: {524288: 1}
        physnets: [outside]
        tunneled: true
        distances: {8: 10, 9: 80}
        l3_groups: ["0-1,4-5", "2-3,6-7"]
      - {id: 9, cores: [], memory_mb: 0}
    devices:
      - {address: 0000:41:00.0, type: type-PF, vendor_id: 15b3, product_id: 0710, cell: 8}
      - address: 0000:41:00.1
        type: type-VF
        parent: 0000:41:00.0
        tags: {physical_network: outside}
        pcie_switch: 0000:40:00.0
        iommu_group: 12
        metadata: {slot: 3}
        enabled: false
      - {address: 0000:61:00.0, resource_class: FPGA, traits: [CUSTOM_CODEC], cell: 8, regions: 2,
         functions: {zip: 2, aes: 4}, configured: [aes]}
      - {address: "0000:71:00.0", slots: 4, slices: {half: {size: 2, starts: [2], max: 1, excludes: [one]}, one: {size: 1}}, mixed_slices: false}
    absent_devices: [{address: 0000:42:00.0, enabled: false}]
    providers:
      - {name: card}
      - name: vgpus
        parent: card
        cell: 8
        device: "0000:84:00.0"
        mdev_type: nvidia-35
        traits: [CUSTOM_SMALL]
        resources: {VGPU: {total: 8, reserved: 2, allocation_ratio: 1.5, min_unit: 2, max_unit: 4, step_size: 2}}
    link_groups: [["0000:41:00.0", "0000:61:00.0"]]
    allocations:
      - instance: mover
        project_id: video
        flavor: tiny
        server_group: pair
        role: destination
        request_id: resize-2
        request_digest: 5f3a
        priority: -2
        preemptible: true
        waits_for: [batch-1]
        earlier_request_ids: [boot-1]
        attach_request_ids: [attach-3]
        claimed_at: 2026-03-01T08:30:00.25+01:00
        metadata: {owner: ops}
        resources: {PCPU: 3, MEMORY_MB: 1024, DISK_GB: 13}
        cells:
          - {guest_cell: 0, host_cell: 8, vcpus: [0, 1], pins: {0: 1, 1: 5}, reserved_cpus: [2],
             memory_mb: 1024, page_size_kb: 524288}
        devices:
          - {address: "0000:41:00.1", requester: wan}
          - {address: "0000:61:00.0", function: aes, guest_cell: 0}
          - {address: "0000:71:00.0", slice: half, start: 2, request_id: attach-3}
        providers: [{name: vgpus, resources: {VGPU: 2}, requester: "1"}]
        layout: {sockets: 1, threads: 2, topoext: true, cell_slots: {0: 2}, devices: [{cell: 0, slot: 1}, {cell: 0}, {}]}
        reconfigurations: [{address: "0000:61:00.0", program: [aes], replaces: [zip]}]
        request:
          instance: mover
          operation: resize
          request_id: resize-2
          flavor: {name: tiny, vcpus: 2, memory_mb: 1024, root_gb: 10, ephemeral_gb: 2, swap: 512,
                   extra_specs: {"hw:cpu_policy": dedicated}}
          image: {id: base, disk_format: raw, min_ram: 512, min_disk: 5, properties: {hw_mem_page_size: large}}
          boot_from_volume: true
          project_id: video
          availability_zone: north
          server_group: {name: pair, policy: anti-affinity, max_server_per_host: 2,
                         scopes: [{label: rack, policy: anti-affinity, max_per_domain: 3}]}
          scheduler_hints: {different_host: [batch-1]}
          ports:
            - {id: wan, vnic_type: direct, physnet: outside, numa_affinity_policy: socket, trusted: true,
               segments: [edge]}
            - {tunneled: true, resource_request: {resources: {NET_BW_EGR_KILOBIT_PER_SEC: 100}}}
          ignore_hosts: [old]
          force_hosts: [big]
          priority: -2
          preemptible: true
          preempt: true
          in_place: true
          attached_devices: {codec: 1}
          metadata: {ticket: 4}
  - name: old
    enabled: false
    up: false
    vcpu_pin_set: 1-7
    cpu_mode: custom
    cpu_models: [EPYC-Rome]
    vcpus: 8
    memory_mb: 8192
    allocations:
      - instance: mover
        role: source
        resources: {VCPU: 1, MEMORY_MB: 512}
        former_hardware: {cpu_dedicated_set: 1, cpu_shared_set: 0, vcpu_pin_set: 1, withheld_cpus: 2,
                          providers: [{name: lost}], withheld_providers: [new],
                          cells: [{id: 0, cores: [[0, 1]], memory_mb: 8192}],
                          devices: [{address: 0000:43:00.0}], withheld_devices: ["0000:44:00.0"]}
      - instance: batch-1
        preempted_by: [mover]
        layout: {sockets: 2}
        started_cpu: {vendor: AMD, models: [EPYC], features: [avx2], host_model: true}
        request: {instances: [batch-1, batch-2], num_instances: 2, flavor: {vcpus: 1, memory_mb: 64}}
      - instance: tenant
        slot: acme/slot-2
        reservation: {name: acme, count: 2, expires_at: 2999-01-01T00:00:00Z, request: {flavor: {vcpus: 1, memory_mb: 64}}}
        request: {reservation: acme, flavor: {vcpus: 1, memory_mb: 64}}
