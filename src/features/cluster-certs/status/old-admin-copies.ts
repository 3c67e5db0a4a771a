// The copies of admin.conf that a renewal or a change of CAs leaves behind, and the command that replaces each.

import { createPublicKey } from 'node:crypto'
import { certificatesIn, type Reply } from '../../../core/node/reply.js'
import type { NodeScript } from '../../../core/node/script.js'
import { messageOf, tryOr } from '../../../lib/errors.js'
import { printable, shellQuote, shellWord } from '../../../lib/text.js'
import { type Certificate, isSignedByAny, matchesKey } from '../../../lib/x509/certificate.js'
import { identityOf } from '../../../lib/x509/subject.js'
import type { ClusterContext } from '../access/flags.js'
import type { Member } from '../access/member.js'
import type { CaTarget } from '../ca/targets.js'
import { describeEnd, issuerOf } from '../inventory/life.js'
import { caOf, leafOf } from '../lookup.js'
import type { LeafName } from '../model.js'
import { caStateOf, outdatedCaOf } from './ca-state.js'
import source from './old-admin-copies.sh?raw'
import { readOwnKubeconfig } from './own-kubeconfig.js'
import { REPLACE_CA_DATA, remedyContextOf, updateCommand } from './remedy.js'

const READ_USER_KUBECONFIGS: NodeScript = { entry: 'emit_user_kubeconfigs', sources: [source] }
const ORIGINALS: readonly LeafName[] = ['admin.conf', 'super-admin.conf']
/** Takes the original, the copy and its user. The key goes through a private folder, so that it is in no argument. */
const SET_CREDENTIALS =
  'd=$(mktemp -d) && trap "rm -r $d" EXIT && cd $d && for f in certificate key; do sed -n "s/.*client-$f-data: //p" "$0" | base64 -d >$f; done && ' +
  'test -s key && kubectl config set-credentials "$2" --kubeconfig "$1" --embed-certs --client-certificate certificate ' +
  '--client-key key'

/** Printable lines, with each command on one of its own. `members` must have been read after the renewal. Never throws. */
export async function findOldAdminCopies(context: ClusterContext, members: readonly Member[]): Promise<string[]> {
  const unread = (what: string) => (error: unknown) => [`${what} could not be checked: ${messageOf(error)}`]
  const found = await Promise.all([
    ownCopies(context, members).catch(unread('Your kubeconfig')),
    ...members.map((member) =>
      copiesOn(member, members).catch(unread(`The users' kubeconfigs on ${member.spec.name}`)),
    ),
  ])
  return found.flat().map(printable)
}

/** The member's kubeconfig that has taken the place of this login. One that is itself in use on a member is not old. */
function successorOf(chain: readonly Certificate[], { pki }: Member, members: readonly Member[]) {
  const [copy] = chain
  if (!copy || !issuerOf(chain, caStateOf(members).known)) return undefined
  if (members.some((one) => one.pki.leaves.some((leaf) => leaf.chain[0]?.fingerprint === copy.fingerprint)))
    return undefined
  const isSuccessor = (current: Certificate | undefined): boolean =>
    current !== undefined &&
    identityOf(current).user === identityOf(copy).user &&
    (current.notBefore > copy.notBefore || current.notAfter > copy.notAfter)
  return ORIGINALS.map((name) => leafOf(pki, name)).find((leaf) => isSuccessor(leaf?.chain[0]))
}

/** A rotation ends a login long before its date. */
export function describeLoginEnd(login: Certificate, target: CaTarget | undefined): string {
  if (target && isSignedByAny([login], target.dropped)) return 'the cluster no longer accepts'
  if (target && isSignedByAny([login], target.alsoTrusted)) return 'stops working when the rotation ends'
  return describeEnd(login.notAfter)
}

const describe = (place: string, name: LeafName, login: Certificate, members: readonly Member[]): string =>
  `${place} is an old copy of ${name}, which ${describeLoginEnd(login, caStateOf(members).target)}. To replace its login:`

const describeCa = (place: string, { notAfter }: Certificate): string =>
  `${place} has an earlier CA of this cluster, which ${describeEnd(notAfter)}. To replace it:`

async function ownCopies(context: ClusterContext, members: readonly Member[]): Promise<string[]> {
  const remedies = remedyContextOf(context, members)
  const { known, target } = caStateOf(members)
  const { logins, clusters } = await readOwnKubeconfig(context.kube)
  const old = logins.flatMap(({ file, chain }) => {
    const [successor] = members.flatMap((member) => successorOf(chain, member, members) ?? [])
    if (!successor || !chain[0]) return []
    return {
      file,
      lines: [describe(file, successor.name, chain[0], members), `  ${updateCommand(file, chain[0], remedies)}`],
    }
  })
  const ofCas = clusters.flatMap(({ file, cas }) => {
    const held = outdatedCaOf(cas, target)
    // The command for its login replaces the CA too.
    if (!held || old.some((copy) => copy.file === file)) return []
    const [login] = logins.find((one) => one.file === file && issuerOf(one.chain, known))?.chain ?? []
    return [describeCa(file, held), `  ${login ? updateCommand(file, login, remedies) : REPLACE_CA_DATA}`]
  })
  return [...old.flatMap(({ lines }) => lines), ...ofCas]
}

async function copiesOn(member: Member, members: readonly Member[]): Promise<string[]> {
  const reply = await member.node.run(READ_USER_KUBECONFIGS)
  const withOneContext = reply.all('single-context').map((path) => path.trim())
  const old = reply.all('login').flatMap((text) => {
    const [path = '', user = '?'] = text.split('\n', 2)
    const chain = certificatesIn(text)
    const successor = successorOf(chain, member, members)
    // Anyone can paste a certificate into a file. Only its key shows that this user was an administrator already.
    if (!successor || !chain[0] || !holdsKey(reply, path, chain[0])) return []
    const command = copyCommand(successor.path, path, withOneContext.includes(path) ? undefined : user)
    return {
      path,
      lines: [describe(`On ${member.spec.name}, ${path}`, successor.name, chain[0], members), `  ${command}`],
    }
  })
  const copiedWhole = old.map(({ path }) => path).filter((path) => withOneContext.includes(path))
  return [...old.flatMap(({ lines }) => lines), ...outdatedCasOn(member, members, reply, copiedWhole)]
}

function outdatedCasOn({ spec, pki }: Member, members: readonly Member[], reply: Reply, except: readonly string[]) {
  const { target } = caStateOf(members)
  const caFile = shellWord(caOf(pki, 'ca')?.path ?? '')
  return reply.all('cluster').flatMap((text) => {
    const [path = '', cluster = '?'] = text.split('\n', 2)
    const held = outdatedCaOf(certificatesIn(text), target)
    if (!held || except.includes(path)) return []
    const name = cluster === '?' ? 'NAME_OF_ITS_CLUSTER' : shellWord(cluster)
    const flags = `--kubeconfig ${shellWord(path)} --embed-certs --certificate-authority ${caFile}`
    return [describeCa(`On ${spec.name}, ${path}`, held), `  sudo kubectl config set-cluster ${name} ${flags}`]
  })
}

function holdsKey(reply: Reply, path: string, certificate: Certificate): boolean {
  const keys = reply.all('public-key').filter((text) => text.startsWith(`${path}\n`))
  return keys.some((text) => tryOr(false, () => matchesKey(certificate, createPublicKey(text.slice(path.length + 1)))))
}

/** `user` is given for a file that has other contexts too. Both commands keep the file's owner and mode. */
function copyCommand(original: string, copy: string, user: string | undefined): string {
  const files = `${shellWord(original)} ${shellWord(copy)}`
  if (user === undefined) return `sudo cp ${files}`
  return `sudo sh -c ${shellQuote(SET_CREDENTIALS)} ${files} ${user === '?' ? 'NAME_OF_ITS_USER' : shellWord(user)}`
}
