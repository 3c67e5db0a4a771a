import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { delimiter, join } from 'node:path'

/** The kubeconfig files that kubectl would read. Only a file named by the flag is listed without being there. */
export function kubeconfigPaths(flag: string | undefined, env = process.env): string[] {
  if (flag !== undefined) return [flag]
  const paths = env.KUBECONFIG ? env.KUBECONFIG.split(delimiter) : [join(env.HOME || homedir(), '.kube', 'config')]
  return [...new Set(paths)].filter((path) => existsSync(path))
}
