import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { delimiter, join } from 'node:path'

/** The kubeconfig files that kubectl would read. Missing files are left out, except one that the flag names. */
export function kubeconfigPaths(flag: string | undefined, env = process.env): string[] {
  if (flag !== undefined) return [flag]
  const paths = env.KUBECONFIG ? env.KUBECONFIG.split(delimiter) : [join(env.HOME || homedir(), '.kube', 'config')]
  return [...new Set(paths)].filter((path) => existsSync(path))
}
