import { html, type Markup } from './html.js';

export const STYLE: Markup = html`<style>
  :root {
    color-scheme: light dark;
    --page: #fff;
    --panel: #f5f6f8;
    --line: #dfe3e8;
    --ink: #1c2128;
    --quiet: #59636e;
    --extract: #2f6fd0;
    --normalize: #d99a14;
    --load: #1a9479;
    --bad: #c9302c;
    --good: #157347;
    --curve: #5b62b8;
  }
  @media screen and (prefers-color-scheme: dark) {
    :root {
      --page: #12161c;
      --panel: #1b212a;
      --line: #303845;
      --ink: #e4e8ee;
      --quiet: #9aa5b3;
      --extract: #5c9bf5;
      --normalize: #e6b040;
      --load: #3cbfa0;
      --bad: #ff7b72;
      --good: #56d390;
      --curve: #9aa1f2;
    }
  }
  * {
    box-sizing: border-box;
    print-color-adjust: exact;
  }
  body {
    margin: 0;
    background: var(--page);
    color: var(--ink);
    font:
      14px/1.5 system-ui,
      sans-serif;
    font-variant-numeric: tabular-nums;
  }
  main {
    max-width: 1160px;
    margin: auto;
    padding: 32px clamp(16px, 3vw, 32px) 64px;
    overflow-wrap: anywhere;
  }
  h1 {
    display: inline;
    margin-right: 8px;
    font-size: 26px;
    vertical-align: middle;
  }
  h2 {
    margin: 36px 0 10px;
    font-size: 17px;
  }
  h2 .quiet {
    margin-left: 4px;
    font-weight: 400;
  }
  p,
  dl,
  dd,
  figure {
    margin: 0;
  }
  header p {
    margin-top: 6px;
  }
  code,
  .pairs dd {
    font:
      13px/21px ui-monospace,
      monospace;
  }
  .quiet,
  dt,
  th {
    color: var(--quiet);
  }
  .outcome {
    padding: 2px 10px;
    border: 1px solid;
    border-radius: 12px;
    font-weight: 600;
    white-space: nowrap;
  }
  .outcome.good {
    color: var(--good);
  }
  .outcome.bad,
  .bound {
    color: var(--bad);
  }

  .headline {
    display: grid;
    grid-template-columns: repeat(auto-fit, minmax(160px, 1fr));
    gap: 10px;
    margin-top: 24px;
  }
  .headline div,
  .notes li {
    padding: 12px 14px;
    border-radius: 6px;
    background: var(--panel);
  }
  .value {
    font-size: 21px;
    font-weight: 600;
  }
  .notes {
    display: grid;
    gap: 8px;
    max-height: 560px;
    margin: 0;
    padding: 0;
    overflow: auto;
    list-style: none;
  }
  .notes li {
    border-left: 3px solid var(--extract);
  }
  .notes.bad li {
    border-color: var(--bad);
  }
  .notes p,
  td.text {
    white-space: pre-wrap;
  }
  .notes p + p {
    margin-top: 4px;
  }
  .pairs {
    display: grid;
    grid-template-columns: repeat(auto-fill, minmax(280px, 1fr));
    gap: 0 32px;
  }
  .pairs div {
    display: flex;
    justify-content: space-between;
    gap: 16px;
    padding: 4px 0;
    border-bottom: 1px solid var(--line);
  }
  .pairs dt {
    flex: none;
  }

  .extract {
    background: var(--extract);
  }
  .normalize {
    background: var(--normalize);
  }
  .load {
    background: var(--load);
  }
  .failed {
    background: repeating-linear-gradient(135deg, var(--bad) 0 4px, var(--page) 4px 5px);
  }
  .legend {
    display: flex;
    flex-wrap: wrap;
    gap: 0 16px;
    margin-bottom: 8px;
  }
  .legend b,
  .stage b {
    display: inline-block;
    width: 10px;
    height: 10px;
    margin-right: 6px;
    border-radius: 2px;
  }
  .stage {
    white-space: nowrap;
  }
  .row {
    display: grid;
    grid-template-columns: clamp(96px, 16%, 180px) minmax(0, 1fr);
    gap: 10px;
    padding-right: 14px;
  }
  .name {
    display: flex;
    justify-content: end;
    overflow: hidden;
    white-space: pre;
    height: 22px;
  }
  .name span {
    overflow: hidden;
    text-overflow: ellipsis;
  }
  .lane:hover {
    background: var(--panel);
  }
  .track,
  .plot,
  .axis,
  .scale {
    position: relative;
  }
  .track > *,
  .plot > *,
  .axis > *,
  .scale > * {
    position: absolute;
  }
  .bar {
    top: 4px;
    bottom: 4px;
    min-width: 2px;
  }
  .bar.failed {
    min-width: 5px;
  }
  .upright {
    top: 0;
    bottom: 0;
    border-left: 1px solid var(--line);
  }
  .level,
  .limit {
    left: 0;
    right: 0;
    border-top: 1px solid var(--line);
  }
  .limit {
    border-top: 2px dashed var(--bad);
  }
  .axis {
    height: 20px;
  }
  .axis span,
  .scale span {
    color: var(--quiet);
    font-size: 12px;
    white-space: nowrap;
  }
  .axis span {
    top: 2px;
    transform: translateX(-50%);
  }
  .scale span {
    right: 0;
    transform: translateY(50%);
  }
  figure {
    margin-top: 18px;
    break-inside: avoid;
  }
  figcaption {
    margin-bottom: 14px;
  }
  figcaption strong {
    margin-right: 8px;
  }
  figcaption span {
    margin-left: 12px;
  }
  .bound::before {
    content: '';
    display: inline-block;
    width: 18px;
    margin-right: 6px;
    border-top: 2px dashed;
    vertical-align: middle;
  }
  .plot {
    height: 110px;
  }
  svg {
    width: 100%;
    height: 100%;
    overflow: visible;
  }
  path {
    fill: var(--curve);
    fill-opacity: 0.2;
    stroke: var(--curve);
    stroke-width: 1.5;
    vector-effect: non-scaling-stroke;
  }

  .frame {
    max-height: 560px;
    overflow: auto;
    border: 1px solid var(--line);
    border-radius: 6px;
  }
  table {
    width: 100%;
    border-spacing: 0;
    font-size: 13px;
  }
  th,
  td {
    padding: 5px 10px;
    text-align: left;
    vertical-align: top;
  }
  th {
    position: sticky;
    top: 0;
    background: var(--panel);
    font-weight: 600;
    white-space: nowrap;
  }
  td {
    border-top: 1px solid var(--line);
  }
  td.text {
    min-width: 110px;
  }
  td[rowspan] {
    min-width: 170px;
  }
  .figure {
    text-align: right;
    white-space: nowrap;
  }
  @media (max-width: 600px) {
    .axis span:nth-child(even) {
      display: none;
    }
  }
  @media print {
    .frame,
    .notes {
      max-height: none;
      overflow: visible;
    }
    th,
    td {
      padding: 3px 4px;
      font-size: 10px;
    }
    td.text,
    td[rowspan] {
      min-width: 0;
    }
  }
</style>`;
