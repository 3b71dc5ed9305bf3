// Installs the dependencies if any is missing or out of date, then builds.
import { execSync, spawnSync } from 'node:child_process';

const installed = spawnSync('npm ls --include=dev', { shell: true, stdio: 'ignore' }).status === 0;
if (!installed) execSync('npm ci --include=dev --ignore-scripts', { stdio: 'inherit' });
await import('./build.js');
