// Gives each control plane both keys of a rotation. A control plane that has no key of a CA gets none.
import { CertletError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CaPair, type KeyHolder, keyHolder, type Member, provesKey } from '../../cluster-certs/index.js'
import { keepCas, sendKey } from './keep.js'
import { refuseUnnamed } from './present.js'

/** It can be repeated, and then also serves a control plane that has joined since. An abort needs no new key. */
export async function distributeKeys(
  members: readonly Member[],
  pairs: readonly CaPair[],
  { compromised, aborting }: { compromised: boolean; aborting?: boolean },
): Promise<void> {
  if (compromised) refuseUnnamed(members)
  await keepHeldKeys(
    members,
    pairs.flatMap(({ from, to }) => [from, to]),
  )
  // From here on, a key that a member lists is one that it has proven.
  for (const { from, to } of pairs) {
    const receivers = members.filter((member) => keyHolder(member, from) ?? keyHolder(member, to))
    for (const ca of aborting ? [from] : [from, to]) await giveKey(ca, senderOf(members, ca), receivers)
  }
}

/** Each control plane copies the keys that it has of `cas` to its kept files, and proves them. */
export async function keepHeldKeys(members: readonly Member[], cas: readonly Certificate[]): Promise<void> {
  for (const member of members) {
    const held = cas.flatMap((ca) => heldBy(member, ca))
    await keepCas(member, held)
    for (const { ca } of held) await requireProof(member, ca)
  }
}

function heldBy(member: Member, ca: Certificate): { ca: Certificate; keyPath: string }[] {
  const holder = keyHolder(member, ca)
  return holder ? [{ ca, keyPath: holder.keyPath }] : []
}

async function giveKey(ca: Certificate, sender: KeyHolder, receivers: readonly Member[]): Promise<void> {
  for (const receiver of receivers.filter((member) => !keyHolder(member, ca))) {
    await sendKey(ca, sender, receiver)
    await requireProof(receiver, ca)
  }
}

function senderOf(members: readonly Member[], ca: Certificate): KeyHolder {
  const [sender] = members.flatMap((member) => keyHolder(member, ca) ?? [])
  if (sender) return sender
  throw new CertletError(
    'ca-key-lost',
    `no control plane that was reached has the key of the CA ${quoted(ca.subject)}`,
    'Name the control plane that has it with --control-plane, or restore its pki/certlet/ca from a backup. ' +
      'If the new key is lost, go back with: certlet cluster ca rotate --abort',
  )
}

/** A public key is no secret, so any host can report it. Only a signature shows the private one. */
async function requireProof(member: Member, ca: Certificate): Promise<void> {
  const holder = keyHolder(member, ca)
  if (holder && (await provesKey(holder, ca))) return
  throw new CertletError(
    'ca-key-unproven',
    `${member.spec.name} cannot sign with the key of the CA ${quoted(ca.subject)} in ${printable(holder?.keyPath ?? '')}`,
    'Check that the host is one of your control planes. If it is, copy that file there from another one.',
  )
}
