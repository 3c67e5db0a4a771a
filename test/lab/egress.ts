import { execa } from 'execa'
import { eventually, type Host } from './hosts.js'

const [SQUID_PORT, TINYPROXY_PORT] = [3128, 8888]

export interface Login {
  user: string
  password: string
}

export interface LabProxy {
  /** Without credentials. */
  url: string
  /** From its return the old password is refused, and open tunnels are closed. */
  setPassword(password: string): Promise<void>
  /** The access log. Squid writes a tunnel's line when the tunnel closes. */
  log(): Promise<string>
  stop(): Promise<void>
}

/**
 * Squid with basic authentication, which tunnels to any port in the lab and answers 503 for the rest.
 * With `intercept`, it opens the TLS of that domain, showing a certificate from `interceptingCa(host)`.
 * It then grants tunnels that lead nowhere too, and gives its 503 inside them.
 */
export async function startSquid(host: Host, { user, password, intercept }: Login & { intercept?: string }) {
  const dir = '/run/squid'
  const bump = `ssl-bump tls-cert=${dir}/ca.crt tls-key=${dir}/ca.key generate-host-certificates=on
    sslcrtd_program /usr/lib/squid/security_file_certgen
    sslcrtd_children 1 startup=1
    acl intercepted dstdomain -n ${intercept}
    ssl_bump bump intercepted
    ssl_bump splice all`
  await host.sh(`rm -rf ${dir}; install -d -o proxy ${dir}`)
  if (intercept) await host.sh(`${newCa(`${dir}/ca`, 'Lab proxy CA')}; chown proxy ${dir}/ca.key`)
  await put(
    host,
    `${dir}/squid.conf`,
    `http_port ${SQUID_PORT} ${intercept ? bump : ''}
    auth_param basic program /usr/lib/squid/basic_ncsa_auth ${dir}/passwords
    auth_param basic children 1 startup=1
    auth_param basic casesensitive on
    acl known proxy_auth REQUIRED
    acl reachable dst 10.0.0.0/8 127.0.0.0/8
    http_access deny !known
    http_access deny !reachable
    deny_info 503:ERR_DNS_FAIL reachable
    http_access allow all
    access_log stdio:${dir}/access.log
    cache_log ${dir}/cache.log
    cache deny all
    cache_mem 0
    max_filedescriptors 1024
    pid_filename none
    pinger_enable off
    netdb_filename none
    mime_table /dev/null
    visible_hostname ${host.name}
    dns_nameservers 127.0.0.1
    dns_retransmit_interval 100 milliseconds
    dns_timeout 200 milliseconds`,
  )
  // Squid's shared memory has fixed names, and /dev/shm is the real machine's.
  const command = `/usr/bin/unshare --mount sh -ec 'mount -t tmpfs shm /dev/shm; exec squid -N -f ${dir}/squid.conf'`
  return startProxy(host, { unit: 'squid', port: SQUID_PORT, command, password }, async (input) => {
    const hash = (await execa('openssl', ['passwd', '-apr1', '-stdin'], { input })).stdout
    await put(host, `${dir}/passwords`, `${user}:${hash}`)
  })
}

export const interceptingCa = (host: Host) => host.sh('cat /run/squid/ca.crt')

/** Tinyproxy with basic authentication. It answers a wrong password with 401, where Squid says 407. */
export async function startTinyproxy(host: Host, { user, password }: Login) {
  const dir = '/run/tinyproxy'
  await host.sh(`rm -rf ${dir}; mkdir -m 700 ${dir}`)
  const command = `/usr/bin/tinyproxy -d -c ${dir}/conf`
  return startProxy(host, { unit: 'tinyproxy', port: TINYPROXY_PORT, command, password }, async (word) => {
    if (!/^[\w.-]+$/.test(user + word)) throw new Error("tinyproxy's logins hold only letters, digits and . _ -")
    const settings = [`Port ${TINYPROXY_PORT}`, `BasicAuth ${user} ${word}`, `LogFile "${dir}/access.log"`]
    await put(host, `${dir}/conf`, [...settings, 'LogLevel Connect', 'MaxClients 200', 'Timeout 600'].join('\n'))
  })
}

async function startProxy(host: Host, { unit, port, command, password }, store): Promise<LabProxy> {
  await host.sh(
    `awk '{print $2, $1}' "$LAB/nodes" | grep -vxFf /etc/hosts >/run/hosts || :; cat /run/hosts >>/etc/hosts`,
  )
  const stop = async () => void (await host.sh(`! systemctl -q is-active ${unit} || systemctl stop ${unit}`))
  // A restart is the one way to empty Squid's cache of credentials.
  const setPassword = async (word: string) => {
    await stop()
    await store(word)
    await serve(host, unit, port, command)
  }
  await setPassword(password)
  return { url: `http://${host.address}:${port}`, setPassword, log: () => host.sh(`cat /run/${unit}/access.log`), stop }
}

let blocks = 0

/**
 * Has nftables refuse, or with `drop` ignore, every new TCP connection from a host or the operator to the hosts `to`
 * (all of them by default), except to the proxies' ports and those in `allow`. Returns what lifts the block.
 */
export async function blockDirect(
  from: Host | 'operator',
  to?: Host[],
  { how = 'reject', allow = [] }: { how?: 'reject' | 'drop'; allow?: number[] } = {},
): Promise<() => Promise<void>> {
  if (!process.env.LAB) throw new Error('these tests need a lab; start them with test/lab/run')
  const table = `inet block_${process.pid}_${++blocks}`
  const inside = from === 'operator' ? 'env' : `on ${from.name}`
  const nft = async (input: string) => void (await execa('sh', ['-c', `${inside} /usr/sbin/nft -f -`], { input }))
  await nft(`table ${table} {
    chain out {
      type filter hook output priority 0
      oifname lo accept
      tcp dport { ${[SQUID_PORT, TINYPROXY_PORT, ...allow].join(', ')} } accept
      ${to ? `ip daddr { ${to.map(({ address }) => address).join(', ')} }` : ''} tcp flags & (syn | ack) == syn \
        ${how === 'drop' ? 'drop' : 'reject with tcp reset'}
    }
  }`)
  // Adding first makes a second lifting harmless.
  return () => nft(`add table ${table}\ndelete table ${table}`)
}

/** Runs a server as a unit, until it listens. It has nothing to save, so stopping kills it. */
export async function serve(host: Host, unit: string, port: number, command: string): Promise<void> {
  await put(host, `/run/systemd/system/${unit}.service`, `[Service]\nExecStart=${command}\nKillSignal=SIGKILL`)
  await host.sh(`systemctl start ${unit}`)
  await eventually(() => host.sh(`ss -Hltn sport = :${port}`), `${unit} to listen on ${host.name}`)
}

export async function put(host: Host, path: string, text: string): Promise<void> {
  await execa('on', [host.name, 'install', '-Dm644', '/dev/null', path])
  await execa('on', [host.name, 'tee', path], { input: `${text}\n`, stdout: 'ignore' })
}

/** A command that writes PATH.crt and PATH.key. */
export const newCa = (path: string, name: string) =>
  `openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj '/CN=${name}' \
    -keyout ${path}.key -out ${path}.crt 2>/dev/null`
