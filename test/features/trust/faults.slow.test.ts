import { manifestText } from '../../support/control-plane.js'
import { testUnderFaults } from '../../support/transaction-faults.js'
import { controlPlanes, failWhenVerifying, verifying } from './scene.js'

async function makeScene() {
  const scene = await controlPlanes()
  const { plane, kubeconfig } = scene
  const ageOf = (text) => (text === manifestText() ? 'old' : verifying(text) ? 'new' : text)
  const observe = () => {
    plane.sync()
    return { files: ageOf(plane.manifest()), running: ageOf(plane.running) }
  }
  return { ...scene, line: `trust apply --kubeconfig ${kubeconfig}`, observe }
}

testUnderFaults(makeScene, {
  'an API server that keeps exiting': ({ plane }) => failWhenVerifying(plane, 'crashing'),
  'an API server that rejects the kubelet': ({ plane }) => failWhenVerifying(plane, 'rejecting'),
})
