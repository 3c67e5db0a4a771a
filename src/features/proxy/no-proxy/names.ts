// In NO_PROXY a name also covers every name below it: a node called "io" would send registry.k8s.io direct.

const COMMON_TOP_LEVEL = /^(?:[a-z]{2}|com|net|org|edu|gov|mil|int|biz|info|app|dev|cloud|tech|xyz|goog|google|aws)$/
// A top-level domain is letters alone, and none has one of these words in it.
const MAYBE_TOP_LEVEL = /^(?!.*(?:master|worker|node|control|kube|\bserver))[a-z]+$|^xn--[^.]*$/
const COUNTRY_SECOND_LEVEL = /^(?:[a-z]{2}|com|net|org|edu|gov|gob|mil|ltd|plc)\.[a-z]{2}$/

/** Clouds, hosters, wildcard DNS and registries: unrelated machines have names there too. */
const SHARED_DOMAINS = [
  ...['amazonaws.com', 'amazonaws.com.cn', 'cloudfront.net', 'ecr.aws', 'on.aws', 'azure.com', 'cloudapp.net'],
  ...['windows.net', 'azurecr.io', 'microsoft.com', 'google.com', 'googleapis.com', 'googleusercontent.com'],
  ...['oraclecloud.com', 'aliyuncs.com', 'appdomain.cloud', 'digitalocean.com', 'linode.com', 'linodeusercontent.com'],
  ...['vultrusercontent.com', 'your-server.de', 'ovh.net', 'ovh.ca', 'scw.cloud', 'contaboserver.net', 'ts.net'],
  ...['nip.io', 'sslip.io', 'xip.io', 'duckdns.org', 'dyndns.org', 'ddns.net', 'cloudflare.com', 'github.com'],
  ...['githubusercontent.com', 'github.io', 'gitlab.com', 'docker.io', 'docker.com', 'k8s.io', 'gcr.io', 'ghcr.io'],
  ...['quay.io', 'pkg.dev', 'nvcr.io', 'redhat.com', 'redhat.io', 'suse.com'],
]

const isShared = (name: string): boolean =>
  SHARED_DOMAINS.some((domain) => name.endsWith(domain) && (name.at(-domain.length - 1) ?? '.') === '.')

/** Whether the name certainly covers much of the internet. */
export function isBroad(name: string): boolean {
  return COMMON_TOP_LEVEL.test(name) || COUNTRY_SECOND_LEVEL.test(name) || SHARED_DOMAINS.includes(name)
}

export function mayBeBroad(name: string): boolean {
  return isBroad(name) || MAYBE_TOP_LEVEL.test(name)
}

/** Whether a domain may replace the node names below it. */
export function mayWidenTo(domain: string): boolean {
  return domain.includes('.') && !isBroad(domain) && !isShared(domain)
}

/** A name such as corp.example.com may be one machine, or a domain that contains the registry. */
export function mayBeDomain(name: string): boolean {
  return name.includes('.') || mayBeBroad(name)
}
