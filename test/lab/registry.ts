import { randomUUID } from 'node:crypto'
import { newCa, put, serve } from './egress.js'
import type { Host } from './hosts.js'

/** Outside every domain that certlet puts into NO_PROXY. */
export const REGISTRY = 'registry.example.com'
const DIR = '/run/registry'
const TRUSTED = '/etc/ssl/certs/lab-internet.pem'

/**
 * A docker-registry that stands for the internet: `host` and its `clients` resolve its name, and trust its CA as they
 * would a public one. Start it before the proxy, and restart a client's containerd: both read these only once.
 */
export async function startRegistry(host: Host, clients: Host[]) {
  await host.sh(`rm -rf ${DIR}; mkdir ${DIR}; cd ${DIR}; ${newCa('ca', 'Lab internet CA')}
    ${newCa('tls', REGISTRY)} -CA ca.crt -CAkey ca.key \
      -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:${REGISTRY}`)
  const ca = await host.sh(`cat ${DIR}/ca.crt`)
  for (const each of [host, ...clients]) {
    await put(each, TRUSTED, ca)
    await each.sh(`echo ${host.address} ${REGISTRY} >>/etc/hosts
      ln -sf ${TRUSTED} "/etc/ssl/certs/$(openssl x509 -hash -noout -in ${TRUSTED}).0"`)
  }
  const config = {
    version: 0.1,
    storage: { filesystem: { rootdirectory: `${DIR}/data` } },
    http: { addr: ':443', tls: { certificate: `${DIR}/tls.crt`, key: `${DIR}/tls.key` } },
  }
  await put(host, `${DIR}/config.yml`, JSON.stringify(config))
  await serve(host, 'registry', 443, `/usr/bin/docker-registry serve ${DIR}/config.yml`)
  return { publish: () => publish(host), stop: async () => void (await host.sh('systemctl stop registry')) }
}

/** Pushes an image that shares no layer with any other, and returns its name. Its container prints that name. */
async function publish(host: Host): Promise<string> {
  const repository = `app-${randomUUID().slice(0, 8)}`
  const image = `${REGISTRY}/${repository}:latest`
  const api = `https://${REGISTRY}/v2/${repository}`
  await host.sh(`mkdir ${DIR}/${repository}; cd ${DIR}/${repository}
    call() { curl -fsS --cacert ${TRUSTED} "$@"; }
    digest() { echo "sha256:$(sha256sum <"$1" | cut -c -64)"; }
    upload() {
      call -T "$1" "$(call -X POST -w '%header{location}' ${api}/blobs/uploads/)&digest=$(digest "$1")"
      printf '{"mediaType": "application/vnd.oci.image.%s", "digest": "%s", "size": %s}' "$2" "$(digest "$1")" "$(wc -c <"$1")"
    }
    echo ${image} >name; cp /bin/busybox .; tar -cf layer name busybox
    cat >config <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)", "rootfs": {"type": "layers", "diff_ids": ["$(digest layer)"]},
 "config": {"Cmd": ["/busybox", "cat", "/name"]}}
END
    config=$(upload config config.v1+json) layer=$(upload layer layer.v1.tar) type=application/vnd.oci.image.manifest.v1+json
    echo '{"schemaVersion": 2, "mediaType": "'$type'", "config": '"$config"', "layers": ['"$layer"']}' >manifest
    call -T manifest -H "Content-Type: $type" ${api}/manifests/latest`)
  return image
}
