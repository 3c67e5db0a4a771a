import { join } from 'node:path'

/** Where a path of this node really is. As in the node scripts, a sandbox node's whole file system is one folder. */
export const onDisk = (...parts: string[]): string => join(process.env.CERTLET_SANDBOX_ROOT ?? '/', ...parts)
