/** Whoever has a Level or LMDB store has its package in their project, so settledb depends on neither. */
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { unless } from '../../../wal/io/disk.js';

/** Looks in the project where the command runs, and then beside settledb. Undefined if neither has it. */
export function loadProjectPackage<Exports>(name: string): Exports | undefined {
  const require = createRequire(import.meta.url);
  const paths = [process.cwd(), fileURLToPath(new URL('.', import.meta.url))];
  const file = unless(['MODULE_NOT_FOUND'], () => require.resolve(name, { paths }));
  return file === undefined ? undefined : (require(file) as Exports);
}
