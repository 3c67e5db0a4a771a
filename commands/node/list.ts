import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { ClusterFolder } from '../../src/core/folder/folder.js'
import { nodeJson, nodeTable } from '../../src/features/nodes/index.js'

export default class NodeList extends CertletCommand {
  static override summary = 'List the recorded nodes, without connecting to them.'
  static override examples = ['<%= config.bin %> node list', '<%= config.bin %> node list --json']

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(NodeList)
    const { nodes } = ClusterFolder.open(flags.dir)
    return {
      json: { nodes: nodes.map(nodeJson) },
      text: nodes.length > 0 ? nodeTable(nodes) : 'No nodes yet. Add one with: certlet node bootstrap NAME',
    }
  }
}
