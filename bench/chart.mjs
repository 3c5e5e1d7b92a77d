// The times of one run as an SVG bar chart. Each workload is scaled to its slowest side.
const COLOURS = { baseline: '#9aa3ad', millrace: '#0b6bcb', dlt: '#d97b29', 'dlt-default': '#8a4b14' };
const [WIDTH, LEFT, LONGEST, BAR, GAP, TOP] = [720, 120, 530, 13, 12, 40];

/** `names` has a label for each side to draw. */
export function chartOf(results, names) {
  const sides = Object.keys(names);
  const group = sides.length * BAR + GAP;
  const height = TOP + results.length * group;
  const legend = sides.map(
    (side, at) =>
      `<rect x="${LEFT + at * 110}" y="12" width="11" height="11" fill="${COLOURS[side]}"/><text x="${LEFT + at * 110 + 16}" y="22">${names[side]}</text>`,
  );
  const bars = results.flatMap((result, row) => {
    const slowest = Math.max(...sides.map((side) => result[side].seconds));
    const top = TOP + row * group;
    const own = sides.map((side, at) => {
      const [y, length] = [top + at * BAR, Math.round((result[side].seconds / slowest) * LONGEST)];
      return `<rect x="${LEFT}" y="${y}" width="${length}" height="${BAR - 2}" fill="${COLOURS[side]}"/><text x="${LEFT + length + 5}" y="${y + 10}" font-size="11">${result[side].seconds.toFixed(1)} s</text>`;
    });
    return [
      `<text x="${LEFT - 8}" y="${top + (sides.length * BAR) / 2 + 3}" text-anchor="end">${result.workload}</text>`,
      ...own,
    ];
  });
  const frame = `xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" width="${WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328" role="img"`;
  const note = `<text x="${WIDTH - 12}" y="22" text-anchor="end" font-size="11">Wall time. Each workload has its own scale</text>`;
  return [
    `<svg ${frame}>`,
    '<title>Wall time of each workload</title>',
    `<rect width="${WIDTH}" height="${height}" fill="#fff"/>`,
    ...legend,
    note,
    ...bars,
    '</svg>\n',
  ].join('\n');
}
