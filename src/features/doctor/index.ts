export { doctor } from './doctor.js'
export { type Diagnosis, doctorReport } from './report.js'
