// `npm run soak`: 100,000 simulated crashes. Arguments go to `settledb crashtest`, so
// `npm run soak -- --seed 1` repeats a soak.
process.argv.splice(2, 0, '--min-crashes', '100000');
await import('../dist/test/harness/cli.js');
