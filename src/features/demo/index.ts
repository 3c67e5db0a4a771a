export { type Audience, Demo, type Sighting } from './demo.js'
export { Sandbox } from './sandbox.js'
