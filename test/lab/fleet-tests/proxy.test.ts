import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { TransactionClient } from '../../../src/core/node/transaction.js'
import { interceptingCa, type LabProxy, newCa, put, serve, startSquid, startTinyproxy } from '../egress.js'
import { eventually, host } from '../hosts.js'
import { addRuntime, dropIns, ENV_FILE, filesOf, type ProxyClient, pidOf, reach, variablesOf } from '../proxy-node.js'

// The groups run side by side, each on a host that its tests take in turn.
const inTurn = test.sequential
const [plain, faulty, odd] = [54, 55, 56].map(host)
const PASSWORD = `s3cr3t@:%$"\\ 'x`
const ENCODED = 's3cr3t%40%3A%25%24%22%5C%20%27x'
const URL_TEXT = 'http://proxy.example:3128'

const proxyWith = (password?, more = {}, url = URL_TEXT) => ({
  httpsProxy: url,
  credentials: password && { user: 'ann', password },
  noProxy: ['localhost', '*.corp', '10.0.0.0/8'],
  ...more,
})
const clients = []
const open = async (node, how?) => clients[clients.push(await reach(node, how)) - 1]
const refusal = (promise) =>
  promise.then(
    () => 'no refusal',
    ({ code, message }) => `${code}: ${message}`,
  )
const pids = (node) => Promise.all(['containerd', 'kubelet'].map((unit) => pidOf(node, unit)))

afterAll(() => Promise.all(clients.map((client) => client.close())))

describe.concurrent('the proxy on a node', () => {
  describe('in order', () => {
    const node = plain
    let client: ProxyClient
    beforeAll(async () => {
      await addRuntime(node, 'containerd')
      await addRuntime(node, 'crio', { start: false })
      client = await open(node, { endpoint: { user: 'ops' } })
    })

    inTurn('is set, changed and taken away, with the fewest restarts and no trace of a password', async () => {
      await node.sh(`mkdir -p ${dropIns('kubelet')}`)
      const untouched = await filesOf(node)
      const desired = proxyWith(PASSWORD)
      expect(await client.apply(desired)).toMatchObject({ state: 'proven', restarts: ['containerd', 'kubelet'] })
      const url = `http://ann:${ENCODED}@proxy.example:3128`
      for (const unit of ['containerd', 'kubelet']) {
        const wanted = { HTTPS_PROXY: url, https_proxy: url, HTTP_PROXY: '', no_proxy: 'localhost,*.corp,10.0.0.0/8' }
        expect(await variablesOf(node, unit)).toMatchObject(wanted)
      }
      expect(await node.sh(`stat -c %a /etc/certlet ${ENV_FILE}; systemctl show containerd`)).toMatch(/^700\n600\n/)
      expect((await client.inspect()).units).toMatchObject([
        {
          unit: 'containerd',
          pid: expect.toSatisfy((pid) => pid > 0),
          managed: true,
          running: { httpsProxy: 'http://***@proxy.example:3128' },
        },
        { unit: 'crio', exists: true, pid: 0, managed: true },
        { unit: 'docker', exists: false, managed: false },
        { unit: 'kubelet', pid: expect.toSatisfy((pid) => pid > 0), managed: true, foreign: [] },
      ])
      expect(await client.apply(desired)).toMatchObject({ state: 'unchanged', restarts: [] })

      const running = await pids(node)
      await node.sh(`rm -r ${dropIns('containerd')}; chmod 644 ${ENV_FILE}`)
      expect(await client.apply(desired)).toMatchObject({ state: 'staged', restarts: [] })
      expect([await pids(node), await node.sh(`stat -c %a ${ENV_FILE}`)]).toEqual([running, '600'])

      expect(await client.drift(proxyWith('other'), 'unknown')).toEqual([])
      expect(await client.apply(proxyWith('other'))).toMatchObject({ state: 'proven' })
      expect(await node.sh('grep -rl s3cr3t /etc/certlet /etc/systemd /var/lib/kubelet /var/log/*.log || :')).toBe('')
      expect(client.heard.join()).not.toContain('s3cr3t')
      expect(await node.sh('cat /run/arguments')).toMatch(/^printf /m)
      expect(await node.sh('cat /run/arguments')).not.toContain('s3cr3t')

      expect(await client.apply(undefined)).toMatchObject({ state: 'proven', restarts: ['containerd', 'kubelet'] })
      expect(await variablesOf(node, 'kubelet')).not.toHaveProperty('HTTPS_PROXY')
      expect(await filesOf(node)).toBe(untouched)
    })

    inTurn("leaves others' settings alone, and wins over them only by force and where it can", async () => {
      const theirs = `${dropIns('containerd')}/http-proxy.conf`
      await put(node, theirs, '[Service]\r\nEnvironment="A=b" \\\r\n  "HTTP_PROXY=http://bob:th3irs@old:80"')
      await put(node, '/run/theirs.env', '# HTTP_PROXY=no\nhttps_proxy=bob:th3irs@old:80')
      await put(node, `${dropIns('kubelet')}/zzz.conf`, '[Service]\nEnvironmentFile=-/run/theirs.env')
      await node.sh('systemctl daemon-reload; systemctl restart containerd')
      const desired = proxyWith()
      const foreign = (await client.inspect()).units.map((unit) => unit.foreign)
      expect(foreign).toEqual([[theirs], [], [], ['/run/theirs.env']])
      expect(await refusal(client.plan(desired, true))).toMatch(/^foreign-proxy: \/run\/theirs.env would override/)
      await node.sh(`mv ${dropIns('kubelet')}/zzz.conf ${dropIns('kubelet')}/10-theirs.conf; systemctl daemon-reload`)
      const before = await filesOf(node)
      expect(await refusal(client.plan(desired))).toBe(`foreign-proxy: containerd is also given a proxy by ${theirs}`)

      expect(await client.apply(desired, { force: true })).toMatchObject({ state: 'proven' })
      expect(await variablesOf(node, 'containerd')).toMatchObject({ HTTP_PROXY: '', HTTPS_PROXY: URL_TEXT, A: 'b' })
      expect(await client.apply(undefined)).toMatchObject({ state: 'proven' })
      expect((await variablesOf(node, 'containerd')).HTTP_PROXY).toBe('http://bob:th3irs@old:80')
      expect(await filesOf(node)).toBe(before)

      await node.sh(`rm ${theirs} ${dropIns('kubelet')}/*; systemctl daemon-reload`)
      await put(node, ENV_FILE, 'PASSWORD=th3irs')
      expect(await refusal(client.plan(desired, true))).toBe(`foreign-file: ${ENV_FILE} was not written by certlet`)
      expect(await client.apply(undefined)).toMatchObject({
        state: 'unchanged',
        warnings: [expect.stringMatching(/stays/)],
      })
      await put(node, ENV_FILE, '# Written by certlet (proxy format 2).')
      expect(await refusal(client.plan(undefined, true))).toMatch(/^newer-format/)
      await node.sh('rm -r /etc/certlet')
      expect(client.heard.join() + (await node.sh('cat /run/arguments'))).not.toContain('th3irs')
    })

    inTurn("finds others' settings however systemd lets them be written", async () => {
      const foreignWith = async (directive, assignments) => {
        await put(node, `${dropIns('kubelet')}/10-theirs.conf`, `[Service]\r\n${directive}`)
        await put(node, '/run/kubelet.env', assignments)
        return (await client.inspect()).units.at(-1).foreign
      }
      const found = ['/run/kubelet.env']
      expect(await foreignWith('EnvironmentFile\t=\t-/run/kubelet.env \r', ' HTTPS_PROXY = old:80\r')).toEqual(found)
      expect(await foreignWith('EnvironmentFile=/run/%N.env', 'no_proxy=old')).toEqual(found)
      const idle = 'export HTTP_PROXY=a\n;HTTP_PROXY=a\nMY_HTTP_PROXY=a\nA=HTTP_PROXY=a\nHTTP_PROXY'
      expect(await foreignWith('EnvironmentFile=/run/kubelet.env', idle)).toEqual([])
      await node.sh(`rm ${dropIns('kubelet')}/10-theirs.conf`)
    })

    inTurn('restarts a kubelet that requires its runtime once, and one that keeps exiting not at all', async () => {
      const requires = `${dropIns('kubelet')}/10-requires.conf`
      await put(node, requires, '[Unit]\nRequires=containerd.service')
      await node.sh(`touch -d -1hour ${requires}; systemctl daemon-reload`)
      const restarts = await node.restarts()
      expect(await client.apply(proxyWith())).toMatchObject({ state: 'proven', restarts: ['containerd', 'kubelet'] })
      expect(await node.restarts()).toBe(restarts + 1)

      // It lives until it has been seen, and is asked for again.
      const run = '/etc/kubernetes/run-kubelet'
      const seen = `sed -n '/show kubelet -p LoadState/,$p' /var/log/systemctl.log | grep -q 'show kubelet -p MainPID$'`
      await put(node, run, `#!/bin/sh\nuntil ${seen}; do sleep 0.05; done`)
      await node.sh(`chmod +x ${run}; rm ${requires}; systemctl daemon-reload; : >/var/log/systemctl.log
        systemctl restart kubelet`)
      expect((await client.plan(undefined)).restarts).toEqual(['containerd'])
      await node.sh(`rm ${run}; systemctl restart kubelet`)
      await eventually(node.served, 'the kubelet')
    })

    inTurn('refuses a restart that would kill containers, finish an upgrade or lose the kubelet', async () => {
      const desired = proxyWith('new')
      const refusedWith = async (scene, back, force = false) => {
        await node.sh(`${scene}; systemctl daemon-reload`)
        return refusal(client.plan(desired, force)).finally(() => node.sh(`${back}; systemctl daemon-reload`))
      }
      const unit = '/run/systemd/system/containerd.service'
      expect(await refusedWith(`cp -p ${unit} /run/unit; sed -i /KillMode/d ${unit}`, `mv /run/unit ${unit}`)).toMatch(
        /^restart-kills-containers: restarting containerd would kill/,
      )
      const config = '/etc/containerd/config.toml'
      expect(await refusedWith(`mkdir -p /etc/containerd; touch -d +1hour ${config}`, `rm ${config}`)).toMatch(
        `upgrade-half-done: ${config} changed after containerd started`,
      )
      const key = '/var/lib/kubelet/pki/kubelet.key'
      const otherKey = `mv ${key} /run/key; ${newCa('/run/other', 'other')}; cp /run/other.key ${key}`
      expect(await refusedWith(otherKey, `mv /run/key ${key}`, true)).toMatch(/^broken-pair/)
      await node.sh('mv /usr/bin/systemctl /run/systemctl')
      expect(await refusal(client.plan(desired))).toMatch(/^no-systemd/)
      await node.sh('mv /run/systemctl /usr/bin/')

      await addRuntime(node, 'docker', { requires: 'containerd.service' })
      expect(await refusal(client.plan(desired))).toMatch(
        /restarting containerd restarts docker, .* live-restore is off/,
      )
      await put(node, '/etc/docker/daemon.json', '{ "live-restore": true }')
      await node.sh('touch -d -1hour /etc/docker/daemon.json')
      expect((await client.plan(desired)).restarts).toEqual(['containerd', 'docker', 'kubelet'])
      await put(node, '/etc/docker/daemon.json', '{ "proxies": { "https-proxy": "http://old" } }')
      expect(await refusal(client.plan(desired, true))).toMatch(/^foreign-proxy: \/etc\/docker\/daemon.json/)
    })
  })

  describe('in trouble', () => {
    const node = faulty
    const [good, bad] = [proxyWith('good'), proxyWith('bad')]
    let client: ProxyClient
    let before: string
    const onBad = (action) => put(node, '/run/containerd.hook', `case $HTTPS_PROXY in *:bad@*) ${action} ;; esac`)
    const FILL = 'cat /dev/zero >/etc/certlet/filler 2>/dev/null || :'
    const DROP = `kill $(ss -Htnp state established sport = :22 | grep -o 'pid=[0-9]*' | cut -d= -f2)`

    async function expectGood() {
      await node.sh('rm -f /etc/certlet/filler /run/containerd.hook')
      expect(await filesOf(node)).toBe(before)
      for (const unit of ['containerd', 'kubelet'])
        expect((await variablesOf(node, unit)).HTTPS_PROXY).toMatch(':good@')
      expect(await node.served()).toBeDefined()
    }

    beforeAll(async () => {
      await node.sh('mkdir /etc/certlet; mount -t tmpfs -o size=64k,mode=755 small /etc/certlet')
      await addRuntime(node, 'containerd')
      client = await open(node)
      expect(await client.apply(good)).toMatchObject({ state: 'proven' })
      before = await filesOf(node)
    })

    inTurn(
      'a runtime that crashes into its start limit is put back, on a disk that has filled, before the kubelet is touched',
      async () => {
        await onBad(`${FILL}; : >/run/containerd.start-limit-hit; exit 1`)
        const kubelet = await pidOf(node, 'kubelet')
        const hasty = await open(node, { timeoutMs: 6000 })
        expect(await hasty.apply(bad)).toMatchObject({ state: 'undone', error: { code: 'unit-not-back' } })
        expect(await pidOf(node, 'kubelet')).toBe(kubelet)
        await expectGood()
      },
    )

    inTurn('a runtime that runs and does not answer is put back', async () => {
      await put(node, '/usr/bin/ctr', '#!/bin/sh\n! grep -qa :bad@ "/proc/$(cat /run/containerd.pid)/environ"')
      await node.sh(`chmod +x /usr/bin/ctr; mkdir /run/containerd
        python3 -IS -c 'import socket; socket.socket(socket.AF_UNIX).bind("/run/containerd/containerd.sock")'`)
      const { state, error } = await (await open(node, { timeoutMs: 6000 })).apply(bad)
      await node.sh('rm -r /run/containerd')
      expect([state, error.message]).toEqual(['undone', 'containerd was not back within 6s'])
      await expectGood()
    })

    inTurn('a full disk changes nothing', async () => {
      const running = await pids(node)
      await node.sh(FILL)
      expect(await refusal(client.apply(bad))).toMatch(/^cannot-write: cannot write in \/etc\/certlet/)
      expect(await pids(node)).toEqual(running)
      await expectGood()
    })

    inTurn('a runtime that dies while the node settles is put back', async () => {
      const settle = () => node.sh('systemctl stop containerd').then(() => true)
      const error = { message: 'containerd: no longer runs' }
      expect(await client.apply(bad, { settle })).toMatchObject({ state: 'undone', error })
      await expectGood()
    })

    inTurn('the node goes back by itself when the connection drops and the kubelet fails to restart', async () => {
      const restartCommand = `if grep -q :bad@ ${ENV_FILE}; then ${DROP}; exit 1; fi; systemctl restart kubelet`
      const other = await open(node, { settings: { restartCommand } })
      expect(await other.apply(bad)).toMatchObject({ state: 'undone', error: { code: 'restart-failed' } })
      await expectGood()
    })

    inTurn('a commit whose connection drops is finished and proven', async () => {
      const other = await open(node, { settings: { restartCommand: `${DROP}; systemctl restart kubelet` } })
      const restarts = await node.restarts()
      expect(await other.apply(bad)).toMatchObject({ state: 'proven' })
      expect(await node.restarts()).toBe(restarts + 2)
      expect(await node.sh('ls -A /etc/certlet')).toBe('proxy.env')
    })

    inTurn('the change that a run leaves when it ends before its proof is proven, and its backup removed', async () => {
      const { node: remote, transaction } = (await client.plan(good)).change
      expect(await new TransactionClient(remote, transaction).apply(0)).toMatchObject({ state: 'applied' })
      expect(await node.sh('stat -c %a $(grep -rl :bad@ /etc/certlet)')).toBe('600')
      expect(await client.drift(good)).toEqual([{ unit: 'files', reason: expect.stringMatching(/left a backup/) }])
      expect(await client.apply(good)).toMatchObject({ state: 'proven', restarts: [] })
      expect(await node.sh('ls -A /etc/certlet')).toBe('proxy.env')
    })
  })

  describe('by odd ways', () => {
    const node = odd
    const upstream = { host: node.address, port: 10250 }
    const inLab = (file) => join(process.env.LAB, 'hosts', node.name, file)
    let squid: LabProxy
    let tinyproxy: LabProxy
    beforeAll(async () => {
      await addRuntime(node, 'containerd')
      // The name leads to this host alone.
      await node.sh(`echo '${node.address} registry.k8s.io' >>/etc/hosts`)
      squid = await startSquid(node, { user: 'ann', password: PASSWORD, intercept: 'registry.k8s.io gone.example' })
      tinyproxy = await startTinyproxy(node, { user: 'ann', password: 'tiny' })
    })
    afterAll(() => Promise.all([squid?.stop(), tinyproxy?.stop()]))

    async function expectChecks(client) {
      const check = (password, url, to = upstream) => client.check(proxyWith(password, {}, url), to)
      await check(PASSWORD, squid.url)
      expect(await refusal(check('wrong', squid.url))).toMatch(/^proxy-credentials: the proxy refused the user name or/)
      expect(await refusal(check(undefined, tinyproxy.url))).toMatch(/^proxy-credentials: the proxy requires/)
      expect(await refusal(check('tiny', tinyproxy.url, { ...upstream, port: 9 }))).toMatch(
        /^proxy-upstream: .* answered 5/,
      )
      expect(await refusal(check('x', `http://${node.address}:9`))).toMatch(/^proxy-unreachable: .* was refused/)
      expect(await refusal(check('x', `http://${node.address}:22`))).toMatch(/^proxy-unreachable: .* not an HTTP proxy/)
    }

    inTurn('a proxy that intercepts TLS is judged by what comes through its tunnel', async () => {
      const client = await open(node)
      const ca = await interceptingCa(node)
      const check = (host, more) => refusal(client.check(proxyWith(PASSWORD, more, squid.url), { ...upstream, host }))
      for (const more of [{}, { ca }])
        expect(await check('gone.example', more)).toMatch(/^proxy-upstream: .* answered 503/)
      // Squid does not trust the kubelet that stands in for the registry, and says so under its own CA.
      expect(await check('registry.k8s.io', { ca })).toMatch(/^proxy-upstream: .* answered 503/)
      await node.sh(newCa('/run/other', 'registry.k8s.io'))
      const pair = '{ cert: fs.readFileSync("/run/other.crt"), key: fs.readFileSync("/run/other.key") }'
      const server = `require("https").createServer(${pair}, (_, answer) => answer.writeHead(401).end()).listen(8444)`
      await put(node, '/run/other.cjs', `const fs = require("fs")\n${server}`)
      await serve(node, 'other', 8444, `${process.execPath} /run/other.cjs`)
      const shown = (more) =>
        refusal(client.check(proxyWith('tiny', more, tinyproxy.url), { host: 'registry.k8s.io', port: 8444 }))
      expect(await shown({})).toMatch(/^proxy-refused: .* would not trust/)
      expect(await shown({ ca: await node.sh('cat /run/other.crt') })).toBe('no refusal')
      expect(await node.sh('cat /run/arguments')).not.toContain('s3cr3t')
    })

    inTurn(
      'real proxies are checked without curl or forwarding, and a slow upstream is told from a silent proxy',
      async () => {
        await node.sh('rm /usr/bin/curl')
        await expectChecks(await open(node, { lacks: { tunnel: undefined } }))
        await node.sh(`nft 'table ip slow { chain in { type filter hook input priority 0; tcp dport 99 drop; }; }'`)
        const hasty = await open(node, { timeoutMs: 6000 })
        const [slow, silent] = await Promise.all([
          refusal(hasty.check(proxyWith(PASSWORD, {}, squid.url), { ...upstream, port: 99 })),
          refusal(hasty.check(proxyWith('x', {}, `http://${node.address}:99`), upstream)),
        ])
        expect(slow).toMatch(/^proxy-upstream: .* did not reach .*:99 in time/)
        expect(silent).toMatch(/^proxy-unreachable: .* does not answer/)
      },
    )

    inTurn('a proxy that speaks TLS is sent credentials only once its certificate is trusted', async () => {
      await node.sh(newCa('/run/tls', 'localhost'))
      const script = `const [cert, key] = ["crt", "key"].map((type) => fs.readFileSync("/run/tls." + type))
        https.createServer({ cert, key }).listen(8443).on("connect", (request, client) => {
          fs.appendFileSync("/run/tls.log", request.headers["proxy-authorization"])
          client.on("error", () => {}).end("HTTP/1.1 200 OK\\r\\n\\r\\n")
        })`
      await put(node, '/run/tls.cjs', `const [fs, https] = [require("fs"), require("https")]\n${script}`)
      await serve(node, 'tls', 8443, `${process.execPath} /run/tls.cjs`)
      const client = await open(node)
      const check = (more, name = 'localhost') => client.check(proxyWith('x', more, `https://${name}:8443`), upstream)
      const ca = await node.sh('cat /run/tls.crt')
      expect(await refusal(check({}))).toMatch(/certificate is not trusted/)
      expect(await refusal(check({ ca }, node.name))).toMatch(/certificate is not trusted/)
      await check({ ca })
      expect(await node.sh('systemctl stop tls; cat /run/tls.log')).toBe(`Basic ${btoa('ann:x')}`)
    })

    inTurn('the guest agent carries credentials, and a way without private input all but those', async () => {
      const socket = inLab('qga')
      await node.sh(
        `setsid /usr/sbin/qemu-ga -m unix-listen -p ${socket} -t /run -f /run/qga.pid </dev/null >/dev/null 2>&1 &`,
      )
      await eventually(() => node.sh(`ss -Hlx src ${socket}`), 'the agent to listen')
      const endpoint = { via: 'qga', target: socket }
      const desired = proxyWith(PASSWORD, {}, squid.url)
      const exposed = await open(node, { endpoint, lacks: { privateInput: false } })
      for (const step of [
        () => exposed.check(desired, upstream),
        () => exposed.plan(desired),
        () => exposed.drift(desired),
      ])
        expect(await refusal(step())).toMatch(/^no-private-input/)
      expect(exposed.sent.join()).not.toMatch(/s3cr3t|Basic/)
      expect(await exposed.apply(proxyWith())).toMatchObject({ state: 'proven' })
      await exposed.close()

      const client = await open(node, { endpoint })
      await client.check(desired, upstream)
      expect(await client.apply(desired)).toMatchObject({ state: 'proven' })
      expect((await variablesOf(node, 'kubelet')).HTTPS_PROXY).toContain(ENCODED)
    })

    inTurn("BusyBox will do, and a proxy's CA is given to the units alone", async () => {
      const outside = `/run/outside --target ${readFileSync(inLab('pid'), 'utf8').trim()} --mount`
      await put(node, '/run/box/systemctl', `#!/bin/sh\nexec ${outside} /usr/bin/systemctl "$@"`)
      await node.sh(`chmod +x /run/box/systemctl; cp /usr/bin/busybox /usr/sbin/dropbear /run/box/; cp /usr/bin/nsenter /run/outside
        for applet in $(busybox --list); do [ -e "/run/box/$applet" ] || ln -s busybox "/run/box/$applet"; done
        mkdir /run/.ssh; cp "$LAB/authorized_keys" /run/.ssh/
        dropbearconvert openssh dropbear ${inLab('host_key')} /run/dropbear.key
        kill "$(cat /run/sshd.pid)"`)
      await eventually(async () => (await node.sh('ss -Hltn sport = :22')) === '', 'sshd to end')
      await node.sh(`unshare --mount sh -ec 'mount --bind /run/box /usr/sbin; mount --bind /run/box /usr/bin
        /usr/sbin/dropbear -r /run/dropbear.key' >/dev/null 2>&1`)
      const client = await open(node)
      await expectChecks(client)

      const makeCa = (name) => node.sh(`${newCa('/run/ca', name)}; cat /run/ca.crt`)
      const desired = proxyWith(PASSWORD, { ca: await makeCa('first') })
      expect(await client.apply(desired)).toMatchObject({ state: 'proven' })
      const [folder, ...system] = (await variablesOf(node, 'containerd')).SSL_CERT_DIR.split(':')
      expect(system).toEqual(['/etc/ssl/certs', '/etc/pki/tls/certs'])
      await node.sh(`openssl verify -CAfile ${folder}/* /run/ca.crt`)
      expect(await client.drift(desired)).toEqual([])
      expect((await client.plan({ ...desired, ca: await makeCa('second') })).restarts).toEqual([
        'containerd',
        'kubelet',
      ])
      expect(await client.apply(undefined)).toMatchObject({ state: 'proven' })
      expect(await node.sh('ls -d /etc/certlet /etc/systemd/system/containerd.service.d 2>/dev/null || :')).toBe('')
      expect(client.heard.join()).not.toContain('s3cr3t')
    })
  })
})
