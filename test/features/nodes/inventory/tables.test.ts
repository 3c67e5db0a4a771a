import { expect, test } from 'vitest'
import { parseInventory } from '../../../../src/features/nodes/inventory/read.js'
import { read } from './samples.js'

const A = { a: { target: '192.0.2.1', role: 'control-plane' } }

test.each([
  'Name,Private IP,Node Role',
  'FQDN,IPv4,Role',
  'Server Name,IP Address (internal),Role(s)',
  'VM,Private IPv4 address,K8s role',
  'Hostname,Mgmt. IP,Kubernetes Role',
  'Instance name,Public IP,role',
])('the header %s is read whole', (header) => {
  expect(parseInventory(`${header}\na,192.0.2.1,master\n`, 'hosts').notices).toEqual([])
  expect(read(`${header}\na,192.0.2.1,master\n`)).toEqual(A)
})

test('a private address comes before a public one, and a BMC is never the target', () => {
  expect(read('name,Public IP,iDRAC IP,Private IP,role\na,203.0.113.1,198.51.100.1,192.0.2.1,master')).toEqual(A)
})

test.each(['Total,1,', 'TOTAL:,1 node,', ',Total,1', 'Grand Total,,1', 'Summe,1,', 'Total: 1', '(1 row)', 'Count,1,1'])(
  'the footer %s is no node',
  (footer) => expect(read(`name,target,role\na,192.0.2.1,master\n${footer}\n`)).toEqual(A),
)

test("neither a title nor a VM's hypervisor is taken for the name", () => {
  expect(read('Server,\nname,rack\na,r1')).toEqual({ a: {} })
  expect(read('VM,Host,Primary IP Address,role\na,esx-1,192.0.2.1,master')).toEqual(A)
})

test.each(['Total,,4,8 GB', 'Total,,4 cores,$5', 'Average,,2,', ',,Total,8 GB', 'Totals:,-,=SUM(C2:C3),#REF!'])(
  'the footer %s, with units, is no node',
  (footer) => expect(read(`name,ip,cpu,ram\na,192.0.2.1,4,8 GB\n${footer}`)).toEqual({ a: { target: '192.0.2.1' } }),
)

test.each([
  '#,Name,IP,Role\n1,a,192.0.2.1,master',
  '#;Name;IP;Role\n1;a;192.0.2.1;Master Node',
  '| Name | IP | Role |\n|---|:--|---|\n| a | 192.0.2.1 | K8s master |',
  'Name,Public IP,Private IPs,Role\na,203.0.113.1,192.0.2.1,control plane node',
])('the table %j is clear', (text) => expect(read(text)).toEqual(A))

test('a remark that begins with "master" is no role, and a hypervisor is no target', () => {
  expect(read('name,Notes\na,master switch port 3')).toEqual({ a: {} })
  expect(read('VM,Host,Role\na,esx-1,master')).toEqual({ a: { role: 'control-plane' } })
})

test('a node may be named total', () => {
  expect(read('name,target\ntotal,192.0.2.1')).toEqual({ total: { target: '192.0.2.1' } })
})

test.each([
  ['name,target\na,192168100101', /line 2: target "192168100101" is a number/],
  ['name;Private IP\na;192.168.100', /line 2: Private IP "192.168.100" is a number/],
  ['name,target\na,1.92E11', /line 2: target "1.92E11" is a number/],
  ['name,target\na,0xC0000201', /line 2: target "0xC0000201" is a number/],
  ['name,target\na,192.0.2.1\nMachines,1', /line 3: target "1" is a number/],
  ['name,target\na,192.0.2.1\n2026-01-31,', /line 3: name "2026-01-31" is a date/],
  ['name,target\na,192.0.2.1\nTotal,', /line 3: "Total" may be a node or a footer/],
  ['name,IP\na,DHCP', /line 2: IP "DHCP" is not an address/],
  ['name,target\na,TBD', /line 2: target "TBD" is not an address/],
  ['name,target\na,10-Jan', /line 2: target "10-Jan" is a date/],
  ['name,IP\nMasters,\na,192.0.2.1', /line 2: "Masters" may be a node or a heading/],
  ['Hostname,DNS\na,192.0.2.53', /line 2: the column "DNS" holds the address/],
  ['name,IP #1,IP #2\na,192.0.2.1,192.0.2.2', /line 2: the column "IP #1" holds the address/],
  ['name,NICs\na,"192.0.2.1, 192.0.2.2"', /line 2: the column "NICs" holds the address/],
  ['name,Function\na,K8s Master', /line 2: the column "Function" holds the role/],
  ['name,Control Plane?\na,no\nb,yes', /line 3: the column "Control Plane\?" holds the role "yes"/],
  ['name,Adresse\na,192.0.2.1', /line 2: the column "Adresse" holds the address "192.0.2.1"/],
  ['name,ip,Type\na,192.0.2.1,Control Plane', /line 2: the column "Type" holds the role "Control Plane"/],
  ['name,Private IP,Internal IP\na,192.0.2.1,192.0.2.2', /line 1: there are two target columns/],
  ['server,192.0.2.1\nb,192.0.2.2', /line 1: the line holds more than a host/],
  ['[g]\na ansible_host=192168100101', /line 2: ansible_host "192168100101" is a number/],
])('what is not clear is refused by its cell: %j', (text, cause) => {
  expect(() => read(text)).toThrow(cause)
})

const WIDE = `NAME   STATUS                        ROLES                  AGE   VERSION        INTERNAL-IP   EXTERNAL-IP   OS-IMAGE                         KERNEL-VERSION    CONTAINER-RUNTIME
cp-1   Ready                         control-plane,master   41d   v1.34.3        192.0.2.1     <none>        Ubuntu 24.04.1 LTS               6.8.0-51-generic  containerd://2.0.0
w-1    NotReady,SchedulingDisabled   <none>                 3h5m  v1.34.3+k3s1   2001:db8::2   203.0.113.2   Debian GNU/Linux 12 (bookworm)   6.1.0-28-amd64    cri-o://1.34.0
w-2    Ready                         gpu,db-master          9s    v1.34.3        <none>        <none>        <unknown>                        <unknown>         <unknown>
win    Ready                         <none>                 41d   v1.34.3        192.0.2.4     <none>        Windows Server 2022 Datacenter   10.0.20348.2700   containerd://1.7.0
`

test.each([
  ['as printed', WIDE],
  ['below its command', `ops@admin:~$ kubectl get nodes -o wide\n${WIDE}ops@admin:~$ \n`],
  ['without headers', WIDE.replace(/.*\n/, '')],
  ['with its spaces squeezed', WIDE.replace(/ +/g, ' ')],
  ['with labels', WIDE.replace('RUNTIME', 'RUNTIME   LABELS').replace(/(\d|>)$/gm, '$1   a=b,name=c')],
])('kubectl get nodes -o wide, %s', (_, text) => {
  const { nodes, passedOver } = parseInventory(text, 'hosts')
  expect(nodes.map(({ name, fields, addresses }) => [name, fields, addresses])).toEqual([
    ['cp-1', { target: '192.0.2.1', role: 'control-plane' }, ['192.0.2.1']],
    ['w-1', { target: '2001:db8::2', role: 'worker' }, ['2001:db8::2', '203.0.113.2']],
    ['w-2', { role: 'worker' }, []],
  ])
  expect(passedOver).toEqual([{ name: 'win', reason: 'Windows' }])
})

test("kubectl's plain table gives names and roles, and a row that was cut is refused", () => {
  const plain = WIDE.replace(/^((?:\S+ +){4}\S+).*/gm, '$1')
  expect(read(plain)).toMatchObject({ 'cp-1': { role: 'control-plane' }, 'w-1': { role: 'worker' } })
  expect(() => read(WIDE.replace(/2\.4 .*/, '2.4'))).toThrow(/line 5: this is not a complete row/)
  expect(() => read(WIDE.replace('Ubuntu', 'Ubuntu\n'))).toThrow(/line 3: this is not a complete row/)
})
