// Holds certlet's scripts on a host at a chosen call of a program, so that a test can strike there.
import { createHash } from 'node:crypto'
import { eventually, type Host } from './hosts.js'

const STEPS = '/run/steps'
const PROGRAMS = 'mv openssl curl'
const SEED = process.env.CERTLET_FAULT_SEED ?? '1'

/** Each call is noted as one letter: the first of its program, or of openssl's command. */
const nth = (letter: string, count: number) => `([^${letter}]*${letter}){${count}}`

// A control plane that has joined has ten certificates, in three folders. One mv switches the files of a folder.
const [LEAVES, FOLDERS] = [10, 3]

/** For each step, a pattern that the calls so far match once it has begun. `pick` chooses a number up to its argument. */
const PATTERNS = {
  'keys are made': (pick) => nth('r', pick(LEAVES)),
  'certificates are signed': (pick) => nth('d', pick(LEAVES)),
  'files are switched': (pick) => nth('m', pick(FOLDERS)),
  'logins are proven': (pick) => nth('m', FOLDERS) + nth('c', pick(LEAVES)),
  'the earlier files are stored': () => nth('m', FOLDERS + 1),
}

export type Step = keyof typeof PATTERNS

/** One call of a step in a whole renewal, the same for each run with this seed and label. */
export function seededCall(step: Step, label: string): string {
  const random = createHash('sha256').update(`${SEED} ${label} ${step}`).digest().readUInt32BE()
  return PATTERNS[step]((most: number) => (random % most) + 1)
}

export const FIRST_RENAME = nth('m', 1)

// Only calls from an SSH login count, and so not the test's own.
const WRAPPER = `#!/bin/sh
if [ -n "$SSH_CONNECTION" ]; then
  name=\${0##*/}
  [ $name != openssl ] || name=$1
  printf %.1s "$name" >>${STEPS}/calls
  if grep -qEf ${STEPS}/pattern ${STEPS}/calls; then
    : >${STEPS}/reached
    until [ -e ${STEPS}/released ]; do sleep 0.05; done
  fi
fi
exec "$0.real" "$@"`

/** From now on, every call from the first that matches `pattern` waits until `release`. */
export async function holdAt(node: Host, pattern: string) {
  await node.sh(`rm -rf ${STEPS}; mkdir ${STEPS}; echo '^${pattern}' >${STEPS}/pattern
    cat >${STEPS}/wrapper <<'END'\n${WRAPPER}\nEND
    for name in ${PROGRAMS}; do
      [ -e /usr/bin/$name.real ] || cp /usr/bin/$name /usr/bin/$name.real
      install ${STEPS}/wrapper /usr/bin/$name
    done`)
  return {
    async reachedBy(command: Promise<{ stderr: string }>) {
      let ended: string | undefined
      void command.then(({ stderr }) => (ended = stderr))
      const isReached = () => node.sh(`find ${STEPS} -name reached`)
      await eventually(async () => ended !== undefined || (await isReached()), `a call that matches ${pattern}`)
      if (await isReached()) return
      throw new Error(
        `certlet ended before ${pattern}, with the calls ${await node.sh(`cat ${STEPS}/calls`)}: ${ended}`,
      )
    },
    /** Calls that begin from now on pass. */
    admitOthers: () => node.sh(`: >${STEPS}/pattern`),
    release: () =>
      node.sh(`: >${STEPS}/released; for name in ${PROGRAMS}; do ln -f /usr/bin/$name.real /usr/bin/$name; done`),
  }
}

/** Resets a host's SSH connections, and refuses new ones until the returned function is called. */
export async function cutLink(node: Host) {
  const refuse = 'chain input { type filter hook input priority 0; tcp dport 22 reject with tcp reset; }'
  await node.sh(`nft 'table ip cut { ${refuse}; }'
    kill -KILL $(pgrep --ns $$ --nslist net -f '^sshd(-session)?: (root|ops)')`)
  return () => node.sh('nft delete table ip cut')
}
