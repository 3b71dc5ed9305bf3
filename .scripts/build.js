// Compiles the protobuf schema and the TypeScript sources into dist/. Run it through npm, which
// puts the compilers on the PATH.
import { spawnSync } from 'node:child_process';
import { chmodSync, mkdirSync, rmSync } from 'node:fs';

function run(command) {
  const { status } = spawnSync(command, { shell: true, stdio: 'inherit' });
  if (status !== 0) process.exit(status ?? 1);
}

rmSync('dist', { recursive: true, force: true });
mkdirSync('dist/format', { recursive: true });
run(
  'pbjs --target static-module --wrap esm --dts --force-number --root settledb ' +
    '--no-create --no-verify --no-delimited --no-service ' +
    '--out dist/format/schema.js format/schema.proto format/replication.proto',
);
run('tsc');
chmodSync('dist/engine/cli/main.js', 0o755);
await import('./commonjs.js');
