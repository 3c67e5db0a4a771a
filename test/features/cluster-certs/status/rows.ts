import { byExpiry } from '../../../../src/features/cluster-certs/status/report.js'
import { DAY } from '../../../../src/lib/duration.js'

/** A row of the inventory, as far as the output reads one. */
export function row(node, name, daysLeft, fields = {}) {
  const { kind = 'leaf', status = daysLeft < 0 ? 'expired' : 'ok' } = fields
  const certificate = {
    subject: `CN=${name}`,
    issuer: 'CN=kubernetes',
    serial: '0A',
    sans: [],
    notAfter: new Date(Date.now() + daysLeft * DAY),
    isCa: kind === 'ca',
    fingerprint: kind === 'ca' ? name : `${node} ${name}`,
    ...fields.certificate,
  }
  return { node, name, path: `/etc/kubernetes/${name}`, ...fields, kind, status, certificate }
}

export const statusOf = (rows, fields = {}) => ({
  rows: rows.toSorted(byExpiry),
  backups: [],
  unseen: [],
  warnings: [],
  accessFlags: '',
  dirFlag: '',
  loginFlags: '',
  hasFolder: true,
  ...fields,
})
