SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.numasched_check_unspent(ids json) RETURNS void
    LANGUAGE plpgsql
    AS $$ BEGIN
        PERFORM FROM json_to_recordset(ids) AS r (instance text, request_id text) WHERE (
            SELECT true FROM numasched_store_spent WHERE instance = r.instance AND request_id = r.request_id
        );
        IF FOUND THEN RAISE serialization_failure USING MESSAGE = 'a request id is spent'; END IF;
    END $$;
CREATE FUNCTION public.numasched_refuse() RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$ BEGIN RAISE 'a newer release has upgraded this store; upgrade numasched'; END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.numasched_alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.numasched_store_allocations (
    id bigint NOT NULL,
    host text NOT NULL,
    instance text NOT NULL,
    destination boolean NOT NULL,
    stamp bigint NOT NULL,
    document text NOT NULL,
    server_group text,
    project_id text,
    amounts text
);
CREATE VIEW public.numasched_allocations AS
 SELECT numasched_store_allocations.id,
    numasched_store_allocations.host,
    numasched_store_allocations.instance,
    numasched_store_allocations.destination,
    numasched_store_allocations.stamp AS generation,
    numasched_store_allocations.document,
    numasched_store_allocations.server_group
   FROM public.numasched_store_allocations
  WHERE public.numasched_refuse()
  WITH CASCADED CHECK OPTION;
CREATE SEQUENCE public.numasched_allocations_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.numasched_allocations_id_seq OWNED BY public.numasched_store_allocations.id;
CREATE TABLE public.numasched_store_catalogue (
    id bigint NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    document text NOT NULL
);
CREATE VIEW public.numasched_catalogue AS
 SELECT numasched_store_catalogue.id,
    numasched_store_catalogue.kind,
    numasched_store_catalogue.name,
    numasched_store_catalogue.document
   FROM public.numasched_store_catalogue
  WHERE public.numasched_refuse()
  WITH CASCADED CHECK OPTION;
CREATE SEQUENCE public.numasched_catalogue_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.numasched_catalogue_id_seq OWNED BY public.numasched_store_catalogue.id;
CREATE TABLE public.numasched_store_generations (
    name text NOT NULL,
    kind text NOT NULL,
    generation bigint NOT NULL,
    removed boolean NOT NULL,
    stamp bigint NOT NULL
);
CREATE VIEW public.numasched_generations AS
 SELECT numasched_store_generations.name,
    numasched_store_generations.kind,
    numasched_store_generations.generation,
    numasched_store_generations.removed,
    numasched_store_generations.stamp
   FROM public.numasched_store_generations
  WHERE public.numasched_refuse()
  WITH CASCADED CHECK OPTION;
CREATE TABLE public.numasched_store_hosts (
    id bigint NOT NULL,
    name text NOT NULL,
    stamp bigint NOT NULL,
    document text NOT NULL
);
CREATE VIEW public.numasched_hosts AS
 SELECT numasched_store_hosts.id,
    numasched_store_hosts.name,
    numasched_store_hosts.stamp AS generation,
    numasched_store_hosts.document
   FROM public.numasched_store_hosts
  WHERE public.numasched_refuse()
  WITH CASCADED CHECK OPTION;
CREATE SEQUENCE public.numasched_hosts_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.numasched_hosts_id_seq OWNED BY public.numasched_store_hosts.id;
CREATE TABLE public.numasched_store_released (
    instance text NOT NULL
);
CREATE VIEW public.numasched_released AS
 SELECT numasched_store_released.instance
   FROM public.numasched_store_released
  WHERE public.numasched_refuse()
  WITH CASCADED CHECK OPTION;
CREATE TABLE public.numasched_store_spent (
    instance text NOT NULL,
    request_id text NOT NULL,
    spent_at bigint NOT NULL
);
CREATE TABLE public.numasched_store_statuses (
    name text NOT NULL,
    up boolean NOT NULL,
    metrics text NOT NULL,
    stats text NOT NULL,
    reported_at bigint NOT NULL,
    stamp bigint NOT NULL
);
CREATE TABLE public.numasched_timeline (
    id integer NOT NULL
);
ALTER TABLE ONLY public.numasched_store_allocations ALTER COLUMN id SET DEFAULT nextval('public.numasched_allocations_id_seq'::regclass);
ALTER TABLE ONLY public.numasched_store_catalogue ALTER COLUMN id SET DEFAULT nextval('public.numasched_catalogue_id_seq'::regclass);
ALTER TABLE ONLY public.numasched_store_hosts ALTER COLUMN id SET DEFAULT nextval('public.numasched_hosts_id_seq'::regclass);
COPY public.numasched_alembic_version (version_num) FROM stdin;
0002
\.
COPY public.numasched_store_allocations (id, host, instance, destination, stamp, document, server_group, project_id, amounts) FROM stdin;
2	a	zipper	f	729	{"instance":"zipper","claimed_at":"2026-12-31T06:37:54.630062Z"\t,"cells":[{"guest_cell":0,"host_cell":0,"vcpus":[0,1],"reserved_cpus":[],"memory_mb":2048}]\t,"resources":{"VCPU":2,"MEMORY_MB":2048},"devices":[{"address":"0000:12:00.0","guest_cell":0,"function":"zip"}],"reconfigurations":[{"address":"0000:12:00.0","program":["zip"],"replaces":["aes"]}],"request":{"flavor":{"vcpus":2,"memory_mb":2048,"extra_specs":{"hw:numa_nodes":"1","accel:functions.0":"zip"}}}}	\N	\N	\N
3	a	gr\\xf6\\xdfer	f	730	{"instance":"gr\\u00f6\\u00dfer","server_group":"pair","claimed_at":"2026-12-31T06:37:54.636402Z"\t\t,"resources":{"VCPU":2,"MEMORY_MB":2048},"devices":[{"address":"0000:11:00.0","requester":"one-gpu"}],"request":{"flavor":{"vcpus":2,"memory_mb":2048,"extra_specs":{"accel:device_profile":"one-gpu"}},"server_group":{"name":"pair","policy":"affinity"}}}	pair	\N	\N
5	b	mover	t	732	{"instance":"mover","project_id":"p","claimed_at":"2026-12-31T06:37:54.645838Z"\t,"cells":[{"guest_cell":0,"host_cell":0,"vcpus":[0,1],"pins":{"0":1,"1":7},"reserved_cpus":[],"memory_mb":2048,"page_size_kb":1048576}]\t,"role":"destination","resources":{"PCPU":2,"MEMORY_MB":2048},"devices":[{"address":"0000:10:00.1","requester":"port-0"}],"request":{"operation":"migrate","flavor":{"vcpus":2,"memory_mb":2048,"extra_specs":{"hw:cpu_policy":"dedicated","hw:mem_page_size":"1GB"}},"ports":[{"vnic_type":"direct","physnet":"physnet0"}],"project_id":"p"}}	\N	p	\N
6	a	mover	f	732	{"instance":"mover","project_id":"p","claimed_at":"2026-12-31T06:37:54.645838Z"\t,"cells":[{"guest_cell":0,"host_cell":0,"vcpus":[0,1],"pins":{"0":1,"1":7},"reserved_cpus":[],"memory_mb":2048,"page_size_kb":1048576}]\t,"role":"source","resources":{"PCPU":2,"MEMORY_MB":2048},"devices":[{"address":"0000:10:00.1","requester":"port-0"}],"request":{"flavor":{"vcpus":2,"memory_mb":2048,"extra_specs":{"hw:cpu_policy":"dedicated","hw:mem_page_size":"1GB"}},"ports":[{"vnic_type":"direct","physnet":"physnet0"}],"project_id":"p"}}	\N	p	\N
7	racked	sliced	f	734	{"instance":"sliced","project_id":"p","server_group":"spread","claimed_at":"2026-12-31T06:37:54.657857Z"\t\t,"resources":{"VCPU":2,"MEMORY_MB":512},"devices":[{"address":"0000:10:00.0","slice":"3g.40gb","start":4}],"providers":[{"name":"ceph","resources":{"DISK_GB":10}},{"name":"vgpus","resources":{"VGPU":1}}],"request":{"flavor":{"vcpus":2,"memory_mb":512,"root_gb":10,"extra_specs":{"accel:slices":"3g.40gb","resources:VGPU":"1"}},"project_id":"p","server_group":{"name":"spread","scopes":[{"label":"rack","policy":"affinity"}]}}}	spread	p	{"VCPU":2,"MEMORY_MB":512,"DISK_GB":10,"VGPU":1}
9	racked	spot	f	734	{"instance":"spot","project_id":"p","claimed_at":"2026-12-31T06:37:54.657857Z"\t\t,"priority":-1,"preemptible":true,"resources":{"VCPU":2,"MEMORY_MB":512,"CUSTOM_LICENCE":1},"request":{"flavor":{"vcpus":2,"memory_mb":512,"extra_specs":{"resources:CUSTOM_LICENCE":"1"}},"project_id":"p","priority":-1,"preemptible":true}}	\N	p	{"VCPU":2,"MEMORY_MB":512,"CUSTOM_LICENCE":1}
11	racked	shrinks	f	736	{"instance":"shrinks","project_id":"p","claimed_at":"2026-12-31T06:37:54.671218Z","request_id":"boot","request_digest":"0343b42c4a887973"\t,"cells":[{"guest_cell":0,"host_cell":0,"vcpus":[0,1,2,3],"pins":{"0":2,"1":18,"2":3,"3":19},"reserved_cpus":[],"memory_mb":512}]\t,"role":"source","attach_request_ids":["attach"],"resources":{"PCPU":4,"MEMORY_MB":512},"devices":[{"address":"0000:11:00.1","requester":"fast"},{"address":"0000:12:00.0","requester":"gpu","request_id":"attach"}],"providers":[{"name":"0000:11:00.0","resources":{"NET_BW_EGR_KILOBIT_PER_SEC":100},"requester":"fast"}],"layout":{"sockets":1,"threads":2,"cell_slots":{"0":1},"devices":[{"cell":0,"slot":0},{}]},"metadata":{"owner":"ops"},"request":{"flavor":{"vcpus":4,"memory_mb":512,"extra_specs":{"hw:cpu_policy":"dedicated"}},"ports":[{"id":"fast","vnic_type":"direct","physnet":"physnet1","resource_request":{"resources":{"NET_BW_EGR_KILOBIT_PER_SEC":100}}}],"project_id":"p","attached_devices":{"gpu":1}}}	\N	p	\N
12	racked	shrinks	t	736	{"instance":"shrinks","project_id":"p","claimed_at":"2026-12-31T06:37:54.671218Z"\t,"cells":[{"guest_cell":0,"host_cell":0,"vcpus":[0,1],"pins":{"0":2,"1":18},"reserved_cpus":[],"memory_mb":512}]\t,"role":"destination","earlier_request_ids":["boot"],"attach_request_ids":["attach"],"resources":{"PCPU":2,"MEMORY_MB":512},"devices":[{"address":"0000:11:00.1","requester":"fast"},{"address":"0000:12:00.0","requester":"gpu","request_id":"attach"}],"providers":[{"name":"0000:11:00.0","resources":{"NET_BW_EGR_KILOBIT_PER_SEC":100},"requester":"fast"}],"layout":{"sockets":1,"threads":2,"cell_slots":{"0":1},"devices":[{"cell":0,"slot":0},{}]},"metadata":{"owner":"ops"},"request":{"operation":"resize","flavor":{"vcpus":2,"memory_mb":512,"extra_specs":{"hw:cpu_policy":"dedicated"}},"ports":[{"id":"fast","vnic_type":"direct","physnet":"physnet1","resource_request":{"resources":{"NET_BW_EGR_KILOBIT_PER_SEC":100}}}],"project_id":"p","in_place":true,"attached_devices":{"gpu":1}}}	\N	p	\N
13	racked	waits	f	737	{"instance":"waits","project_id":"p","claimed_at":"2026-12-31T06:37:54.677131Z"\t\t,"waits_for":["spot"],"resources":{"VCPU":2,"MEMORY_MB":512,"CUSTOM_LICENCE":1},"request":{"flavor":{"vcpus":2,"memory_mb":512,"extra_specs":{"resources:CUSTOM_LICENCE":"1"}},"project_id":"p"}}	\N	p	{"VCPU":2,"MEMORY_MB":512,"CUSTOM_LICENCE":1}
15	racked	held/slot-2	f	738	{"instance":"held/slot-2","project_id":"p","claimed_at":"2026-12-31T06:37:54.683366Z","slot":"held/slot-2"\t\t,"resources":{"VCPU":2,"MEMORY_MB":512},"reservation":{"name":"held","count":2,"request":{"flavor":{"vcpus":2,"memory_mb":512},"project_id":"p"}},"request":{"flavor":{"vcpus":2,"memory_mb":512},"project_id":"p"}}	\N	p	\N
16	racked	in-slot	f	739	{"instance":"in-slot","project_id":"p","claimed_at":"2026-12-31T06:37:54.687524Z","slot":"held/slot-1"\t\t,"resources":{"VCPU":2,"MEMORY_MB":512},"reservation":{"name":"held","count":2,"request":{"flavor":{"vcpus":2,"memory_mb":512},"project_id":"p"}},"request":{"flavor":{"vcpus":2,"memory_mb":512},"project_id":"p"}}	\N	p	{"VCPU":2,"MEMORY_MB":512}
\.
COPY public.numasched_store_catalogue (id, kind, name, document) FROM stdin;
1	aggregate	zone	{"name":"zone","hosts":["a","b"],"metadata":{"availability_zone":"az1"}}
2	profile	one-gpu	{"name":"one-gpu","groups":[{"resources:PGPU":"1"}]}
3	shared provider	ceph	{"name":"ceph","resources":{"DISK_GB":100},"hosts":["racked"]}
\.
COPY public.numasched_store_generations (name, kind, generation, removed, stamp) FROM stdin;
old	host	2685059540	f	726
aggregate	aggregate	2685059540	f	726
profile	profile	2685059540	f	726
shared provider	shared provider	2685059540	f	726
pair	group	1054792278	f	730
b	host	3475031718	f	732
a	host	18198111576	f	733
shared provider ceph	group	6652700151	f	734
spread	group	3967640611	f	734
reservation held	group	1351005798	f	738
racked	host	23151625850	f	741
removed	host	5295709932	t	742
\.
COPY public.numasched_store_hosts (id, name, stamp, document) FROM stdin;
2	b	726	{"name":"b"\t,"cpu_dedicated_set":"1-2,4-5,7-8,10-11","cpu_shared_set":"0,3,6,9","cells":[{"id":0,"socket":0,"cores":[[0,6],[1,7],[2,8]],"memory_mb":32768,"hugepages":{"1048576":4}},{"id":1,"socket":1,"cores":[[3,9],[4,10],[5,11]],"memory_mb":32768,"hugepages":{"1048576":4}}],"devices":[{"address":"0000:10:00.0","vendor_id":"8086","product_id":"1572","type":"type-PF","cell":0,"tags":{"physical_network":"physnet0"}},{"address":"0000:10:00.1","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:10:00.0","tags":{"physical_network":"physnet0"}},{"address":"0000:10:00.2","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:10:00.0","tags":{"physical_network":"physnet0"}},{"address":"0000:11:00.0","vendor_id":"10de","product_id":"20b5","cell":0,"resource_class":"PGPU"},{"address":"0000:11:00.1","vendor_id":"10de","product_id":"20b5","cell":0,"resource_class":"PGPU"},{"address":"0000:12:00.0","vendor_id":"1172","product_id":"09c4","cell":0,"resource_class":"FPGA","functions":{"zip":2,"aes":1},"configured":["aes"]}],"link_groups":[["0000:11:00.0","0000:11:00.1"]]}
3	old	726	{"name":"old"\t,"enabled":false,"cells":[{"id":0,"socket":0,"cores":[[0,4],[1,5]],"memory_mb":32768},{"id":1,"socket":1,"cores":[[2,6],[3,7]],"memory_mb":32768}]}
1	a	729	{"name":"a"\t,"cpu_dedicated_set":"1-2,4-5,7-8,10-11","cpu_shared_set":"0,3,6,9","cells":[{"id":0,"socket":0,"cores":[[0,6],[1,7],[2,8]],"memory_mb":32768,"hugepages":{"1048576":4}},{"id":1,"socket":1,"cores":[[3,9],[4,10],[5,11]],"memory_mb":32768,"hugepages":{"1048576":4}}],"devices":[{"address":"0000:10:00.0","vendor_id":"8086","product_id":"1572","type":"type-PF","cell":0,"tags":{"physical_network":"physnet0"}},{"address":"0000:10:00.1","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:10:00.0","tags":{"physical_network":"physnet0"}},{"address":"0000:10:00.2","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:10:00.0","tags":{"physical_network":"physnet0"}},{"address":"0000:11:00.0","vendor_id":"10de","product_id":"20b5","cell":0,"resource_class":"PGPU"},{"address":"0000:11:00.1","vendor_id":"10de","product_id":"20b5","cell":0,"resource_class":"PGPU"},{"address":"0000:12:00.0","vendor_id":"1172","product_id":"09c4","cell":0,"resource_class":"FPGA","functions":{"zip":2,"aes":1},"configured":["zip"]}],"link_groups":[["0000:11:00.0","0000:11:00.1"]]}
5	racked	741	{"name":"racked","labels":{"rack":"r1"}\t,"cpu_dedicated_set":"2-7,10-15,18-23,26-31","cpu_shared_set":"0-1,8-9,16-17,24-25","resources":{"CUSTOM_LICENCE":1},"cells":[{"id":0,"socket":0,"cores":[[0,16],[1,17],[2,18],[3,19],[4,20],[5,21],[6,22],[7,23]],"memory_mb":32768},{"id":1,"socket":1,"cores":[[8,24],[9,25],[10,26],[11,27],[12,28],[13,29],[14,30],[15,31]],"memory_mb":32768}],"devices":[{"address":"0000:10:00.0","vendor_id":"10de","product_id":"20b5","cell":0,"resource_class":"PGPU","slots":8,"slices":{"1g.10gb":{"size":1,"starts":[0,1,2,3,4,5,6]},"1g.10gb+me":{"size":1,"starts":[0,1,2,3,4,5,6],"max":1},"1g.20gb":{"size":2},"2g.20gb":{"size":2,"starts":[0,2,4]},"3g.40gb":{"size":4},"4g.40gb":{"size":4,"starts":[0]},"7g.80gb":{"size":8}}},{"address":"0000:11:00.0","vendor_id":"8086","product_id":"1572","type":"type-PF","cell":0,"tags":{"physical_network":"physnet1"}},{"address":"0000:11:00.1","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:11:00.0","tags":{"physical_network":"physnet1"}},{"address":"0000:11:00.2","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:11:00.0","tags":{"physical_network":"physnet1"}},{"address":"0000:11:00.3","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:11:00.0","tags":{"physical_network":"physnet1"}},{"address":"0000:11:00.4","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:11:00.0","tags":{"physical_network":"physnet1"},"enabled":false},{"address":"0000:12:00.0","vendor_id":"10de","product_id":"2330","cell":0,"resource_class":"PGPU"}],"providers":[{"name":"vgpus","resources":{"VGPU":2},"cell":0},{"name":"0000:11:00.0","resources":{"NET_BW_EGR_KILOBIT_PER_SEC":1000,"NET_BW_IGR_KILOBIT_PER_SEC":1000},"traits":["CUSTOM_PHYSNET_PHYSNET1","CUSTOM_VNIC_TYPE_DIRECT"],"cell":0,"device":"0000:11:00.0"}]}
\.
COPY public.numasched_store_released (instance) FROM stdin;
gone
held/slot-1
\.
COPY public.numasched_store_spent (instance, request_id, spent_at) FROM stdin;
\.
COPY public.numasched_store_statuses (name, up, metrics, stats, reported_at, stamp) FROM stdin;
a	t	{}	{}	1798699074607209	726
b	t	{}	{}	1798699074607245	726
old	t	{}	{}	1798699074607255	726
racked	t	{"inlet.celsius":24}	{}	1798699074690379	740
\.
COPY public.numasched_timeline (id) FROM stdin;
1
\.
SELECT pg_catalog.setval('public.numasched_allocations_id_seq', 16, true);
SELECT pg_catalog.setval('public.numasched_catalogue_id_seq', 3, true);
SELECT pg_catalog.setval('public.numasched_hosts_id_seq', 7, true);
ALTER TABLE ONLY public.numasched_alembic_version
    ADD CONSTRAINT numasched_alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.numasched_store_allocations
    ADD CONSTRAINT numasched_allocations_by_instance UNIQUE (instance, destination);
ALTER TABLE ONLY public.numasched_store_allocations
    ADD CONSTRAINT numasched_allocations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.numasched_store_catalogue
    ADD CONSTRAINT numasched_catalogue_by_name UNIQUE (kind, name);
ALTER TABLE ONLY public.numasched_store_catalogue
    ADD CONSTRAINT numasched_catalogue_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.numasched_store_generations
    ADD CONSTRAINT numasched_generations_pkey PRIMARY KEY (name, kind);
ALTER TABLE ONLY public.numasched_store_hosts
    ADD CONSTRAINT numasched_hosts_by_name UNIQUE (name);
ALTER TABLE ONLY public.numasched_store_hosts
    ADD CONSTRAINT numasched_hosts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.numasched_store_released
    ADD CONSTRAINT numasched_released_pkey PRIMARY KEY (instance);
ALTER TABLE ONLY public.numasched_store_spent
    ADD CONSTRAINT numasched_store_spent_pkey PRIMARY KEY (instance, request_id);
ALTER TABLE ONLY public.numasched_store_statuses
    ADD CONSTRAINT numasched_store_statuses_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.numasched_timeline
    ADD CONSTRAINT numasched_timeline_pkey PRIMARY KEY (id);
CREATE INDEX numasched_allocations_by_group ON public.numasched_store_allocations USING btree (server_group) WHERE (server_group IS NOT NULL);
CREATE INDEX numasched_allocations_by_host ON public.numasched_store_allocations USING btree (host);
CREATE INDEX numasched_allocations_by_project ON public.numasched_store_allocations USING btree (project_id, amounts) WHERE (project_id IS NOT NULL);
CREATE INDEX numasched_generations_by_stamp ON public.numasched_store_generations USING btree (stamp);
CREATE INDEX numasched_hosts_by_stamp ON public.numasched_store_hosts USING btree (stamp);
CREATE INDEX numasched_spent_by_time ON public.numasched_store_spent USING btree (spent_at);
CREATE INDEX numasched_statuses_by_stamp ON public.numasched_store_statuses USING btree (stamp);
