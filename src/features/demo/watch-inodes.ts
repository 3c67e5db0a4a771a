import { type FSWatcher, watch } from 'node:fs'
import { tryOr } from '../../lib/errors.js'

/**
 * Watches files as a kubelet does: by inode, so a switch of a link above them goes unseen. Returns the function that ends it.
 * A watch moves to the path's present inode only once the watched one is renamed or removed.
 */
export function watchInodes(files: readonly string[], onChange: () => void): () => void {
  const watchers = new Map<string, FSWatcher | undefined>()
  function watchAgain(file: string): void {
    watchers.get(file)?.close()
    const onEvent = (event: string): void => {
      if (event === 'rename') watchAgain(file)
      onChange()
    }
    watchers.set(
      file,
      tryOr(undefined, () => watch(file, onEvent)),
    )
  }
  for (const file of files) watchAgain(file)
  return () => {
    for (const watcher of watchers.values()) watcher?.close()
  }
}
