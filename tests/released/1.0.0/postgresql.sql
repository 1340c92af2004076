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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.numasched_alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.numasched_allocations (
    id bigint NOT NULL,
    host text NOT NULL,
    instance text NOT NULL,
    destination boolean NOT NULL,
    generation bigint NOT NULL,
    document text NOT NULL,
    server_group text
);
CREATE SEQUENCE public.numasched_allocations_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.numasched_allocations_id_seq OWNED BY public.numasched_allocations.id;
CREATE TABLE public.numasched_catalogue (
    id bigint NOT NULL,
    kind text NOT NULL,
    name text NOT NULL,
    document text NOT NULL
);
CREATE SEQUENCE public.numasched_catalogue_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.numasched_catalogue_id_seq OWNED BY public.numasched_catalogue.id;
CREATE TABLE public.numasched_generations (
    name text NOT NULL,
    kind text NOT NULL,
    generation bigint NOT NULL,
    removed boolean NOT NULL,
    stamp bigint NOT NULL
);
CREATE TABLE public.numasched_hosts (
    id bigint NOT NULL,
    name text NOT NULL,
    generation bigint NOT NULL,
    document text NOT NULL
);
CREATE SEQUENCE public.numasched_hosts_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.numasched_hosts_id_seq OWNED BY public.numasched_hosts.id;
CREATE TABLE public.numasched_released (
    instance text NOT NULL
);
ALTER TABLE ONLY public.numasched_allocations ALTER COLUMN id SET DEFAULT nextval('public.numasched_allocations_id_seq'::regclass);
ALTER TABLE ONLY public.numasched_catalogue ALTER COLUMN id SET DEFAULT nextval('public.numasched_catalogue_id_seq'::regclass);
ALTER TABLE ONLY public.numasched_hosts ALTER COLUMN id SET DEFAULT nextval('public.numasched_hosts_id_seq'::regclass);
COPY public.numasched_alembic_version (version_num) FROM stdin;
0001
\.
COPY public.numasched_allocations (id, host, instance, destination, generation, document, server_group) FROM stdin;
2	a	zipper	f	3	{"instance":"zipper","claimed_at":"2026-12-25T09:33:52.556805Z","resources":{"VCPU":2,"MEMORY_MB":2048},"cells":[{"guest_cell":0,"host_cell":0,"vcpus":[0,1],"reserved_cpus":[],"memory_mb":2048}],"devices":[{"address":"0000:12:00.0","guest_cell":0,"function":"zip"}],"reconfigurations":[{"address":"0000:12:00.0","program":["zip"],"replaces":["aes"]}],"request":{"flavor":{"vcpus":2,"memory_mb":2048,"extra_specs":{"hw:numa_nodes":"1","accel:functions.0":"zip"}}}}	\N
3	a	gr\\xf6\\xdfer	f	4	{"instance":"gr\\u00f6\\u00dfer","server_group":"pair","claimed_at":"2026-12-25T09:33:52.562066Z","resources":{"VCPU":2,"MEMORY_MB":2048},"devices":[{"address":"0000:11:00.0","requester":"one-gpu"}],"request":{"flavor":{"vcpus":2,"memory_mb":2048,"extra_specs":{"accel:device_profile":"one-gpu"}},"server_group":{"name":"pair","policy":"affinity"}}}	pair
5	b	mover	t	2	{"instance":"mover","project_id":"p","role":"destination","claimed_at":"2026-12-25T09:33:52.570234Z","resources":{"PCPU":2,"MEMORY_MB":2048},"cells":[{"guest_cell":0,"host_cell":0,"vcpus":[0,1],"pins":{"0":1,"1":7},"reserved_cpus":[],"memory_mb":2048,"page_size_kb":1048576}],"devices":[{"address":"0000:10:00.1","requester":"port-0"}],"request":{"operation":"migrate","flavor":{"vcpus":2,"memory_mb":2048,"extra_specs":{"hw:cpu_policy":"dedicated","hw:mem_page_size":"1GB"}},"ports":[{"vnic_type":"direct","physnet":"physnet0"}],"project_id":"p"}}	\N
6	a	mover	f	6	{"instance":"mover","project_id":"p","role":"source","claimed_at":"2026-12-25T09:33:52.570234Z","resources":{"PCPU":2,"MEMORY_MB":2048},"cells":[{"guest_cell":0,"host_cell":0,"vcpus":[0,1],"pins":{"0":1,"1":7},"reserved_cpus":[],"memory_mb":2048,"page_size_kb":1048576}],"devices":[{"address":"0000:10:00.1","requester":"port-0"}],"request":{"flavor":{"vcpus":2,"memory_mb":2048,"extra_specs":{"hw:cpu_policy":"dedicated","hw:mem_page_size":"1GB"}},"ports":[{"vnic_type":"direct","physnet":"physnet0"}],"project_id":"p"}}	\N
\.
COPY public.numasched_catalogue (id, kind, name, document) FROM stdin;
1	aggregate	zone	{"name":"zone","hosts":["a","b"],"metadata":{"availability_zone":"az1"}}
2	profile	one-gpu	{"name":"one-gpu","groups":[{"resources:PGPU":"1"}]}
\.
COPY public.numasched_generations (name, kind, generation, removed, stamp) FROM stdin;
old	host	1	f	726
aggregate	aggregate	1	f	726
profile	profile	1	f	726
pair	group	1	f	730
b	host	2	f	732
a	host	7	f	733
removed	host	2	t	734
\.
COPY public.numasched_hosts (id, name, generation, document) FROM stdin;
2	b	1	{"name":"b","cpu_dedicated_set":"1-2,4-5,7-8,10-11","cpu_shared_set":"0,3,6,9","cells":[{"id":0,"socket":0,"cores":[[0,6],[1,7],[2,8]],"memory_mb":32768,"hugepages":{"1048576":4}},{"id":1,"socket":1,"cores":[[3,9],[4,10],[5,11]],"memory_mb":32768,"hugepages":{"1048576":4}}],"devices":[{"address":"0000:10:00.0","vendor_id":"8086","product_id":"1572","type":"type-PF","cell":0,"tags":{"physical_network":"physnet0"}},{"address":"0000:10:00.1","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:10:00.0","tags":{"physical_network":"physnet0"}},{"address":"0000:10:00.2","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:10:00.0","tags":{"physical_network":"physnet0"}},{"address":"0000:11:00.0","vendor_id":"10de","product_id":"20b5","cell":0,"resource_class":"PGPU"},{"address":"0000:11:00.1","vendor_id":"10de","product_id":"20b5","cell":0,"resource_class":"PGPU"},{"address":"0000:12:00.0","vendor_id":"1172","product_id":"09c4","cell":0,"resource_class":"FPGA","functions":{"zip":2,"aes":1},"configured":["aes"]}],"link_groups":[["0000:11:00.0","0000:11:00.1"]]}
3	old	1	{"name":"old","enabled":false,"cells":[{"id":0,"socket":0,"cores":[[0,4],[1,5]],"memory_mb":32768},{"id":1,"socket":1,"cores":[[2,6],[3,7]],"memory_mb":32768}]}
1	a	3	{"name":"a","cpu_dedicated_set":"1-2,4-5,7-8,10-11","cpu_shared_set":"0,3,6,9","cells":[{"id":0,"socket":0,"cores":[[0,6],[1,7],[2,8]],"memory_mb":32768,"hugepages":{"1048576":4}},{"id":1,"socket":1,"cores":[[3,9],[4,10],[5,11]],"memory_mb":32768,"hugepages":{"1048576":4}}],"devices":[{"address":"0000:10:00.0","vendor_id":"8086","product_id":"1572","type":"type-PF","cell":0,"tags":{"physical_network":"physnet0"}},{"address":"0000:10:00.1","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:10:00.0","tags":{"physical_network":"physnet0"}},{"address":"0000:10:00.2","vendor_id":"8086","product_id":"154c","type":"type-VF","cell":0,"parent":"0000:10:00.0","tags":{"physical_network":"physnet0"}},{"address":"0000:11:00.0","vendor_id":"10de","product_id":"20b5","cell":0,"resource_class":"PGPU"},{"address":"0000:11:00.1","vendor_id":"10de","product_id":"20b5","cell":0,"resource_class":"PGPU"},{"address":"0000:12:00.0","vendor_id":"1172","product_id":"09c4","cell":0,"resource_class":"FPGA","functions":{"zip":2,"aes":1},"configured":["zip"]}],"link_groups":[["0000:11:00.0","0000:11:00.1"]]}
\.
COPY public.numasched_released (instance) FROM stdin;
gone
\.
SELECT pg_catalog.setval('public.numasched_allocations_id_seq', 6, true);
SELECT pg_catalog.setval('public.numasched_catalogue_id_seq', 2, true);
SELECT pg_catalog.setval('public.numasched_hosts_id_seq', 5, true);
ALTER TABLE ONLY public.numasched_alembic_version
    ADD CONSTRAINT numasched_alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.numasched_allocations
    ADD CONSTRAINT numasched_allocations_by_instance UNIQUE (instance, destination);
ALTER TABLE ONLY public.numasched_allocations
    ADD CONSTRAINT numasched_allocations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.numasched_catalogue
    ADD CONSTRAINT numasched_catalogue_by_name UNIQUE (kind, name);
ALTER TABLE ONLY public.numasched_catalogue
    ADD CONSTRAINT numasched_catalogue_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.numasched_generations
    ADD CONSTRAINT numasched_generations_pkey PRIMARY KEY (name, kind);
ALTER TABLE ONLY public.numasched_hosts
    ADD CONSTRAINT numasched_hosts_by_name UNIQUE (name);
ALTER TABLE ONLY public.numasched_hosts
    ADD CONSTRAINT numasched_hosts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.numasched_released
    ADD CONSTRAINT numasched_released_pkey PRIMARY KEY (instance);
CREATE INDEX numasched_allocations_by_group ON public.numasched_allocations USING btree (server_group) WHERE (server_group IS NOT NULL);
CREATE INDEX numasched_allocations_by_host ON public.numasched_allocations USING btree (host);
CREATE INDEX numasched_generations_by_stamp ON public.numasched_generations USING btree (stamp);
