// Puts a CA's key and certificate among a control plane's kept files, from that node or from another.
import { OFFER_SEALING_KEY } from '../../../core/node/remote-node.js'
import { badReply, type ErrorTexts, type Reply } from '../../../core/node/reply.js'
import type { NodeScript } from '../../../core/node/script.js'
import { commandOf, type ShellCall } from '../../../core/node/transaction.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type KeyHolder, keptFolderOf, keptNameOf, type Member } from '../../cluster-certs/index.js'
import keepSource from './keep.sh?raw'

const errors: ErrorTexts = {
  'not-that-key': (source) => [
    `${source} is not the key of its CA`,
    'Check that file with openssl pkey -check -noout -in FILE, then run this again.',
  ],
}
const shell = { uses: ['seal'], sources: [keepSource], errors }
const SEAL: NodeScript = { ...shell, entry: 'seal_key' }
const RECEIVE: NodeScript = { ...shell, entry: 'receive_key' }

/** `keyPath` is where the node has the key now. It may be the kept file itself. */
export async function keepCas(member: Member, cas: readonly { ca: Certificate; keyPath: string }[]): Promise<void> {
  if (cas.length === 0) return
  const calls = cas.map(({ ca, keyPath }): ShellCall => ['keep_ca', keptNameOf(ca), ca.pem, keyPath])
  const entry = commandOf([['open_kept_folder'], ...calls])
  await member.node.run({ ...shell, entry }, { kept_folder: keptFolderOf(member.pki) })
  for (const { ca } of cas) noteKept(member, ca)
}

/** The two nodes each make a one-time key. This machine passes on their public halves and the ciphertext, and cannot open it. */
export async function sendKey(ca: Certificate, sender: KeyHolder, receiver: Member): Promise<void> {
  const offer = await receiver.node.run(OFFER_SEALING_KEY)
  const sent = await sender.node.run(SEAL, { key_file: sender.keyPath, peer_key: sealingKeyIn(offer) })
  await receiver.node.run(RECEIVE, {
    kept_folder: keptFolderOf(receiver.pki),
    name: keptNameOf(ca),
    certificate: ca.pem,
    origin: `${sender.keyPath} on ${sender.node.spec.name}`,
    key_holder: offer.text('key-holder') ?? '',
    peer_key: sealingKeyIn(sent),
    sealed_key: ciphertextIn(sent),
  })
  noteKept(receiver, ca)
}

function sealingKeyIn(reply: Reply): string {
  const key = reply.publicKey('sealing-key')
  if (key?.asymmetricKeyDetails?.namedCurve !== 'prime256v1') throw badReply('its one-time key is no P-256 key')
  return key.export({ type: 'spki', format: 'pem' }).toString()
}

function ciphertextIn(reply: Reply): string {
  const text = reply.text('sealed-key') ?? ''
  if (/^[A-Za-z\d+/=\n]{1,32768}$/.test(text)) return text
  throw badReply('it sealed no key')
}

function noteKept(member: Member, ca: Certificate): void {
  member.pki = { ...member.pki, keptKeys: [...new Set([...member.pki.keptKeys, keptNameOf(ca)])] }
}
