import type { Shell } from '../../../core/node/script.js'
import embedded from './embedded.sh?raw'
import pem from './pem.sh?raw'
import previous from './previous.sh?raw'
import replace from './replace.sh?raw'

const RUN_AGAIN = 'Run this again.'

export const FILES_SHELL: Shell = {
  uses: ['group'],
  sources: [pem, embedded, previous, replace],
  errors: {
    'certificate-changed': (path) => [`${path} has changed since it was read`, RUN_AGAIN],
    'key-gone': (path) => [`the key ${path} is gone from the node`, RUN_AGAIN],
    'kubeconfig-not-editable': (path) => [
      `${path} does not hold the certificate that was read, and its key, once each and on one line each`,
      'If it has just changed, run this again. Else put each client-certificate-data and client-key-data on one line, ' +
        'and remove a second user with the same pair.',
    ],
    'same-file': (paths) => [
      `${paths} are one file, by way of a link, and cannot hold two new pairs`,
      'Replace the link with a copy, then run this again.',
    ],
    'among-manifests': (path) => [
      `${path} lies among the static pods' manifests, where certlet writes nothing`,
      'Move it to another folder, then run this again.',
    ],
  },
}
