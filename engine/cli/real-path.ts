import { existsSync, realpathSync } from 'node:fs';
import { basename, dirname, join, sep } from 'node:path';

/** Whether `path` is `folder` or lies in it, by whatever links either is named. */
export function isWithin(path: string, folder: string): boolean {
  return join(realPath(path), sep).startsWith(join(realPath(folder), sep));
}

/** Follows links as far as the path exists. */
function realPath(path: string): string {
  if (existsSync(path)) return realpathSync.native(path);
  return dirname(path) === path ? path : join(realPath(dirname(path)), basename(path));
}
