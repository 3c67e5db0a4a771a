import type { Shell } from '../../../core/node/script.js'
import caFiles from './ca-files.sh?raw'
import embedded from './embedded.sh?raw'
import pem from './pem.sh?raw'
import previous from './previous.sh?raw'
import replace from './replace.sh?raw'

const RUN_AGAIN = 'Run this again.'

export const FILES_SHELL: Shell = {
  uses: ['group'],
  sources: [pem, embedded, previous, replace, caFiles],
  errors: {
    'certificate-changed': (path) => [`${path} has changed since it was read`, RUN_AGAIN],
    'key-gone': (path) => [`the key ${path} is gone from the node`, RUN_AGAIN],
    'kubeconfig-not-editable': (path) => [
      `${path} does not hold the certificate that was read, and its key, once each and on one line each`,
      'If it has just changed, run this again. Else put each client-certificate-data and client-key-data on one line, ' +
        'and remove a second user with the same pair.',
    ],
    'kubeconfig-ca-not-editable': (path) => [
      `${path} does not hold the CA that was read, on one line for each cluster`,
      'If it has just changed, run this again. Else put each certificate-authority-data on one line, ' +
        'with no escapes, anchors or aliases.',
    ],
    'bundle-not-editable': (path) => [
      `${path} holds a certificate that is damaged, or that does not begin and end on lines of its own`,
      'Repair or remove that certificate, then run this again.',
    ],
    'bundle-holds-key': (path) => [
      `${path} holds a private key as well as a CA`,
      'Move the key to a file of its own, then run this again.',
    ],
    'kept-file-gone': (path) => [
      `${path}, which the CA rotation needs, is missing or damaged`,
      'Copy it from another control plane, or run: certlet cluster ca rotate',
    ],
    'same-file': (paths) => [
      `${paths} are one file, by way of a link, and cannot get two new contents`,
      'Replace the link with a copy, then run this again.',
    ],
    'among-manifests': (path) => [
      `${path} lies among the static pods' manifests, where certlet writes nothing`,
      'Move it to another folder, then run this again.',
    ],
  },
}
