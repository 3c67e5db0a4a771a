// The objects of the stand-in API server, and the history of their changes that watches are served from.
import { randomUUID } from 'node:crypto'

const COLLECTION =
  /\/(configmaps|deployments|secrets|leases|events|pods|replicasets|serviceaccounts|certificatesigningrequests)$/
const CSR_PART = /^(.*\/certificatesigningrequests\/[^/]+)\/(status|approval)$/

export const failure = (status, message = 'refused', headers = {}) => ({
  status,
  headers,
  body: { kind: 'Status', code: status, message },
})

const within = (path, key) => [key, key.replace(/\/namespaces\/[^/]+/, '')].some((each) => each.startsWith(`${path}/`))

export const collection = ({ objects }, path) =>
  Object.entries(objects).flatMap(([key, item]) => (within(path, key) ? [item] : []))

export function selects(query, item) {
  const terms = (selector) => (query.get(selector)?.split(',') ?? []).map((term) => term.split('='))
  const labels = item?.metadata?.labels ?? {}
  const has = ([label, value]) => (value === undefined ? label in labels : labels[label] === value)
  const holds = ([field, wanted]) => field.split('.').reduce((found, key) => found?.[key], item) === wanted
  return terms('labelSelector').every(has) && terms('fieldSelector').every(holds)
}

export class History {
  #version = 1
  #oldest = 0
  #goneAs = 'event'
  #listedAt = '1'
  #changes = []
  #known = new Map()
  #watched = false

  constructor(private readonly api) {}

  /** Gives the object at `key` a new version, and tells the watches. Undefined stands for a deletion. */
  record(key, object, stamp = true) {
    const version = ++this.#version
    const before = this.#known.get(key)
    const last = object ?? JSON.parse(before ?? '{"metadata":{}}')
    if (stamp && last.metadata) last.metadata.resourceVersion = String(version)
    const json = JSON.stringify(last)
    if (object) this.#known.set(key, json)
    else this.#known.delete(key)
    const change = { key, version, json, type: object ? (before ? 'MODIFIED' : 'ADDED') : 'DELETED' }
    this.#changes.push(change)
    for (const watch of this.api.watches) watch.send(change)
  }

  /** The version of a list, for its page that begins at `start`. */
  listed(start) {
    if (start > 0) return this.#listedAt
    this.#notice()
    this.#listedAt = String(this.#version)
    return this.#listedAt
  }

  watch({ path, query }) {
    this.#watched = true
    this.#notice()
    const from = Number(query.get('resourceVersion'))
    if (from < this.#oldest) return this.#goneAs === 'status' ? failure(410, 'too old') : { body: GONE }
    return {
      stream: (response) => {
        const send = ({ key, type, json }) => {
          if (!within(path, key) || !selects(query, JSON.parse(json))) return
          response.write(`{"type":"${type}","object":${json}}\n`)
        }
        const watch = { path, response, send }
        response.writeHead(200).flushHeaders()
        for (const change of this.#changes) if (change.version > from) send(change)
        if (this.api.watches.add(watch).size === 1) this.#poll()
        response.on('close', () => this.api.watches.delete(watch))
      },
    }
  }

  drop(how, last = undefined) {
    for (const { response } of this.api.watches) response[how](last)
    this.api.watches.clear()
  }

  compact(as) {
    this.drop('end', as === 'event' ? GONE : undefined)
    this.#notice()
    this.#oldest = ++this.#version
    this.#goneAs = as
  }

  #timer: NodeJS.Timeout | undefined
  #poll() {
    clearTimeout(this.#timer)
    if (this.api.watches.size === 0) return
    this.#timer = setTimeout(() => {
      this.#notice()
      this.#poll()
    }, 25).unref()
  }

  /** Finds what the test has changed by hand. Its objects get versions only once somebody watches. */
  #notice() {
    const nodes = this.api.nodes.map((node) => [`/api/v1/nodes/${node?.metadata?.name}`, node])
    const all = new Map([...Object.entries(this.api.objects), ...nodes])
    for (const [key, object] of all)
      if (object && this.#known.get(key) !== JSON.stringify(object)) this.record(key, object, this.#watched)
    for (const key of this.#known.keys()) if (!all.get(key)) this.record(key, undefined)
  }
}

const GONE = `${JSON.stringify({ type: 'ERROR', object: failure(410, 'too old resource version').body })}\n`

export function stored(api, history, { method, path, query, body }, page) {
  const { objects } = api
  const save = (key, object) => {
    if (object) objects[key] = object
    else delete objects[key]
    history.record(key, object)
    return { body: object ?? { kind: 'Status' } }
  }
  if (method === 'POST') {
    const name = body.metadata.name ?? body.metadata.generateName + randomUUID().slice(0, 8)
    if (objects[`${path}/${name}`]) return failure(409, 'already exists')
    const spec = path.endsWith('/certificatesigningrequests') && { spec: { ...api.requester, ...body.spec } }
    const metadata = { ...body.metadata, name, uid: randomUUID() }
    return { status: 201, ...save(`${path}/${name}`, { ...body, ...spec, metadata }) }
  }
  if (COLLECTION.test(path)) return page(collection(api, path).filter((item) => selects(query, item)))
  const [, key = path, part] = CSR_PART.exec(path) ?? []
  const found = objects[key]
  if (!found || method === 'GET') return found && { body: found }
  if (method === 'PATCH')
    return save(key, { ...found, metadata: { ...found.metadata }, data: patchedData(found, body) })
  if (method === 'DELETE' && !body) return save(key, undefined)
  const expected = body.preconditions ?? { resourceVersion: body.metadata.resourceVersion }
  if (Object.entries(expected).some(([field, value]) => found.metadata[field] !== value))
    return failure(409, 'the object has been modified')
  if (method === 'DELETE') return save(key, undefined)
  if (query.has('dryRun')) return { body }
  if (!part) return save(key, { ...body, metadata: { ...body.metadata } })
  const problem = csrProblem(part, found.status ?? {}, body.status ?? {})
  if (problem) return failure(422, problem)
  const status = { ...body.status }
  if (part === 'status') status.conditions = [...verdicts(found.status), ...others(body.status)]
  if (status.conditions?.length === 0) delete status.conditions
  if (part === 'approval' && !status.certificate && verdicts(status)[0]?.type === 'Approved')
    Object.assign(status, api.sign(Buffer.from(found.spec.request, 'base64')))
  return save(key, { ...found, metadata: { ...found.metadata }, status })
}

/** It knows a merge patch of `data`, and a JSON patch that replaces it. */
function patchedData({ data }, patch) {
  if (Array.isArray(patch)) return patch[0].value
  return Object.fromEntries(Object.entries({ ...data, ...patch.data }).filter(([, value]) => value !== null))
}

const isVerdict = ({ type }) => type === 'Approved' || type === 'Denied'
const verdicts = (status) => status?.conditions?.filter(isVerdict) ?? []
const others = (status) => status?.conditions?.filter((condition) => !isVerdict(condition)) ?? []

function csrProblem(part, before, after) {
  if (before.certificate !== after.certificate && (before.certificate || part === 'approval'))
    return 'updates may not set or modify the certificate'
  if (part === 'status') return undefined
  if (verdicts(after).length > 1) return 'Approved and Denied conditions are mutually exclusive'
  if (verdicts(before).some(({ type }) => verdicts(after)[0]?.type !== type))
    return 'updates may not remove a condition'
  return undefined
}
