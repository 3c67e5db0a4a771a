import { X509Certificate } from 'node:crypto'
import { Flags, type Interfaces } from '@oclif/core'
import { parseDurationFlag, repeatableFlag } from '../../../core/cli/flags.js'
import { readPemFile } from '../../../core/folder/pem-file.js'
import { codeOf, InputError, messageOf } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import { decodePem } from '../../../lib/x509/pem.js'
import { AWS_ACCOUNT, AWS_REGION, type AwsOptions } from '../attestors/aws.js'

const DEFAULT_MAX_AGE = '15m'
const ACCOUNT_HINT = "Give the 12 digits of the nodes' AWS account."
const REGION_HINT = "Give the nodes' region, such as eu-west-1."
const CERTIFICATE_HINT = 'Give a PEM file with the certificate that the EC2 User Guide lists as "RSA" for each region.'

const helpGroup = 'AWS ATTESTOR'

export const awsFlags = {
  'aws-account': repeatableFlag('Admit instances of this account.', 'ID', helpGroup),
  'aws-region': repeatableFlag('Admit instances in this region.', 'REGION', helpGroup),
  'aws-certificate': repeatableFlag("AWS's public RSA certificates for those regions.", 'FILE', helpGroup),
  'aws-max-age': Flags.string({
    summary: `Admit an instance for this long after it starts. Default ${DEFAULT_MAX_AGE}.`,
    helpValue: 'DURATION',
    helpGroup,
  }),
}

export function awsOptions(flags: Interfaces.InferredFlags<typeof awsFlags>): AwsOptions {
  return {
    accounts: matching('aws-account', flags['aws-account'], AWS_ACCOUNT, ACCOUNT_HINT),
    regions: matching('aws-region', flags['aws-region'], AWS_REGION, REGION_HINT),
    certificates: required('aws-certificate', flags['aws-certificate'], CERTIFICATE_HINT).flatMap(readCertificates),
    maxAgeMs: parseDurationFlag('aws-max-age', flags['aws-max-age'] ?? DEFAULT_MAX_AGE),
  }
}

function required(flag: string, values: string[] | undefined, hint: string): string[] {
  if (values?.length) return values
  throw new InputError('missing-flag', `--attestor aws needs --${flag}`, hint)
}

function matching(flag: string, values: string[] | undefined, form: RegExp, hint: string): string[] {
  const items = required(flag, values, hint).flatMap((value) => value.split(',').map((item) => item.trim()))
  const wrong = items.find((item) => !form.test(item))
  if (wrong !== undefined) throw new InputError('bad-flag', `--${flag} ${quoted(wrong)} is not valid`, hint)
  return [...new Set(items)]
}

function readCertificates(path: string): X509Certificate[] {
  try {
    const certificates = decodePem('CERTIFICATE', readPemFile(path)).map((der) => new X509Certificate(der))
    if (certificates.length === 0) throw new Error('it holds no certificate in PEM')
    if (certificates.some(({ publicKey }) => publicKey.asymmetricKeyType !== 'rsa')) {
      throw new Error('it holds a certificate whose key is not RSA')
    }
    return certificates
  } catch (cause) {
    const reason = codeOf(cause)?.startsWith('ERR_OSSL') ? 'it holds a damaged certificate' : messageOf(cause)
    const message = `--aws-certificate ${quoted(path)} cannot be used: ${printable(reason)}`
    throw new InputError('bad-aws-certificate', message, CERTIFICATE_HINT, { cause })
  }
}
