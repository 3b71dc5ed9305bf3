import { formatReport } from '../../engine/cli/report.js';
import { figure, MB } from '../measure/figures.js';
import { type DiskReport, LARGE_VALUE_BYTES, MANY_WRITERS, type SmallWrites } from './survey.js';

function small({ perSecond, ofSyncRate, p99Ms }: SmallWrites): string {
  return `${figure(perSecond)}/s, ${figure(ofSyncRate, 2)}×, p99 ${figure(p99Ms, 2)} ms`;
}

export function describeDisk({ disk, levels }: DiskReport): string {
  return formatReport({
    'The disk alone': {
      'sequential writes': `${figure(disk.sequentialBytesPerSecond / MB)} MB/s`,
      syncs: `${figure(disk.syncsPerSecond)}/s`,
    },
    'Documents of 240 B, beside the rate of syncs': levels.map((each) => ({
      level: each.level,
      '1 writer': small(each.oneWriter),
      [`${MANY_WRITERS} writers`]: small(each.manyWriters),
    })),
    [`Values of ${LARGE_VALUE_BYTES / 1000} kB, beside sequential writes`]: levels.map(
      ({ level, largeValues }) => ({
        level,
        rate: `${figure(largeValues.bytesPerSecond / MB)} MB/s`,
        share: `${Math.round(100 * largeValues.ofSequentialRate)}%`,
      }),
    ),
  });
}
