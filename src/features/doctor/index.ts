export { type Diagnosis, doctor } from './doctor.js'
export { doctorReport } from './report.js'
