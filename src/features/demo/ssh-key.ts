import ssh2 from 'ssh2'

/** An Ed25519 key in OpenSSH's formats. */
interface SshKey {
  private: string
  public: string
}

const PUBLIC_BLOB_BYTES = 51

export function newSshKey(): SshKey {
  // ssh2 drops a public key's leading zero byte, so one key in 256 comes out short, and nothing can read it.
  for (;;) {
    const key = ssh2.utils.generateKeyPairSync('ed25519')
    if (Buffer.from(key.public.split(' ')[1] ?? '', 'base64').length === PUBLIC_BLOB_BYTES) return key
  }
}
