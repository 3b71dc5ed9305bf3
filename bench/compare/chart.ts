/** The headline workloads as an SVG bar chart. Each has its own scale, set by its fastest store. */
import { figure } from '../measure/figures.js';
import type { Comparison } from './rounds.js';
import { HEADLINE } from './suites.js';

const COLUMNS: number = 2;
const PANEL_WIDTH: number = 420;
const MARGIN: number = 16;
const NAME_WIDTH: number = 96;
const BAR_WIDTH_MAX: number = 250;
const ROW_HEIGHT: number = 17;
const HEADING_HEIGHT: number = 44;
const CAPTION: string = 'Thousands of calls a second, on 1 million JSON documents of about 240 B';

function panel(comparison: Comparison, name: string, title: string): string[] {
  const { engines } = comparison.plan;
  const best = Math.max(...engines.map((engine) => comparison.rateOf(name, engine)));
  const bars = engines.flatMap((engine, index) => {
    const rate = comparison.rateOf(name, engine);
    const width = Math.max(1, Math.round((BAR_WIDTH_MAX * rate) / best));
    const y = (index + 1) * ROW_HEIGHT;
    const colour = engine === 'settledb' ? '#0b6bcb' : '#a9b2bd';
    return [
      `<text y="${y}">${engine}</text>`,
      `<rect x="${NAME_WIDTH}" y="${y - 11}" width="${width}" height="13" fill="${colour}"/>`,
      `<text x="${NAME_WIDTH + width + 6}" y="${y}">${figure(rate / 1000)}</text>`,
    ];
  });
  return [`<text y="-3" font-weight="bold">${title}</text>`, ...bars];
}

export function chart(comparison: Comparison): string {
  const panelHeight = (comparison.plan.engines.length + 2) * ROW_HEIGHT;
  const width = MARGIN + COLUMNS * PANEL_WIDTH;
  const height = HEADING_HEIGHT + Math.ceil(HEADLINE.length / COLUMNS) * panelHeight;
  const panels = HEADLINE.flatMap(({ name, title }, index) => {
    const x = MARGIN + (index % COLUMNS) * PANEL_WIDTH;
    const y = MARGIN + HEADING_HEIGHT + Math.floor(index / COLUMNS) * panelHeight;
    return [`<g transform="translate(${x} ${y})">`, ...panel(comparison, name, title), '</g>'];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img" font-family="sans-serif" font-size="12" fill="#1c2430">`,
    `<title>${CAPTION}</title>`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    `<text x="${MARGIN}" y="26" font-size="14">${CAPTION}</text>`,
    ...panels,
    '</svg>\n',
  ].join('\n');
}
