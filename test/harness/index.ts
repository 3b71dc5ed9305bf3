/** `settledb/harness`. Whatever is exported here keeps working in every later release. */
export { type CrashMode, crashTest, CrashTestError, type CrashTestOptions } from './crash-test.js';
export type { CrashReport } from './report.js';
export type { CheckContext, WorkloadContext } from './simulated/scenario-run.js';
export type { Invariant } from './violation.js';
