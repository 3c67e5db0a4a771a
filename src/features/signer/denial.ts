type Reason =
  | 'CertletNotANode'
  | 'CertletBadRequest'
  | 'CertletWrongSubject'
  | 'CertletWrongUsage'
  | 'CertletLifetimeTooLong'
  | 'CertletBadName'
  | 'CertletNameOfAnotherNode'
  | 'CertletReservedName'
  | 'CertletNameNotAllowed'
  | 'CertletNameNotOnNode'
  | 'CertletForeignCertificate'

export interface Denial {
  reason: Reason
  message: string
}

export const deny = (reason: Reason, message: string): Denial => ({ reason, message })
