import { createRequire } from 'node:module';
import { UnsupportedPlatformError } from './storage-errors.js';

/** Loads a package of native code. If it has no build for this platform, the error says so. */
export function loadAddon<Addon>(name: string): Addon {
  try {
    return createRequire(import.meta.url)(name) as Addon;
  } catch (cause) {
    throw new UnsupportedPlatformError(
      `settledb cannot run on ${process.platform}-${process.arch}, because the package ${name} did not load. ` +
        'If it has a build for this platform, install settledb here, with its optional dependencies',
      { cause },
    );
  }
}
