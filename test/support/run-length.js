/** True under `npm run test:crash`. Otherwise the crash and damage runs are cut short. */
export const IS_LONG = process.env.LONG_RUNS === '1';
