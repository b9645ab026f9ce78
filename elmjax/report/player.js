"use strict";

// Plays each recorded race on its canvas.
for (const player of document.querySelectorAll(".player")) {
  const race = JSON.parse(player.querySelector("script").textContent);
  const [canvas, button, slider, label] = ["canvas", "button", "input", "output"].map((tag) =>
    player.querySelector(tag),
  );
  const pen = canvas.getContext("2d");
  const frames = race.frames.map((flat) =>
    Array.from({ length: flat.length / 2 }, (_, j) => [flat[2 * j] * race.unit, flat[2 * j + 1] * race.unit]),
  );
  const centres = frames.map((joints) => joints.reduce((sum, [x]) => sum + x, 0) / joints.length);

  function draw(frame) {
    const width = canvas.clientWidth;
    const height = canvas.clientHeight;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    const { x: track, bottom, span } = race.camera;
    const scale = (0.8 * height) / span;
    const at = ([x, y]) => [width / 2 + (x - track[frame]) * scale, 0.86 * height - (y - bottom[frame]) * scale];

    pen.fillStyle = "#ddd7c6";
    race.terrain.forEach((line, isCeiling) => {
      const edge = isCeiling ? -1e4 : 1e4;
      pen.beginPath();
      pen.moveTo(at(line[0])[0], edge);
      for (const point of line) pen.lineTo(...at(point));
      pen.lineTo(at(line.at(-1))[0], edge);
      pen.fill();
    });
    pen.fillStyle = "#5b6572";
    pen.font = "11px system-ui, sans-serif";
    pen.textAlign = "center";
    const gap = 5 * 2 ** Math.max(0, Math.ceil(Math.log2(10 / scale)));
    const half = width / 2 / scale;
    for (let mark = Math.floor((track[frame] - half) / gap) * gap; mark < track[frame] + half; mark += gap) {
      const x = at([mark, 0])[0];
      pen.fillRect(x - 0.5, 0.86 * height, 1, 7);
      pen.fillText(mark, x, 0.86 * height + 20);
    }

    const joints = frames[frame].map(at);
    for (const [first, second, isMuscle] of race.links) {
      pen.strokeStyle = isMuscle ? "#d1453b" : "#8a94a0";
      pen.lineWidth = isMuscle ? 2 : 1.4;
      pen.beginPath();
      pen.moveTo(...joints[first]);
      pen.lineTo(...joints[second]);
      pen.stroke();
    }
    pen.fillStyle = "#1d232b";
    for (const [x, y] of joints) {
      pen.beginPath();
      pen.arc(x, y, 3, 0, 2 * Math.PI);
      pen.fill();
    }
    slider.value = frame;
    label.textContent = `${(frame * race.frameSeconds).toFixed(1)} s, ${Math.abs(centres[frame] - centres[0]).toFixed(1)}`;
  }

  let playing, zero;
  function play(on) {
    playing = on;
    zero = performance.now() - slider.valueAsNumber * race.frameSeconds * 1000;
    button.textContent = on ? "Pause" : "Play";
  }
  function tick(now) {
    const frame = Math.floor(Math.max(0, now - zero) / 1000 / race.frameSeconds) % frames.length;
    // A page may have dozens of players, most of them inside a closed <details>.
    if (playing && frame !== slider.valueAsNumber && canvas.checkVisibility?.() !== false) draw(frame);
    requestAnimationFrame(tick);
  }

  slider.max = frames.length - 1;
  button.addEventListener("click", () => play(!playing));
  slider.addEventListener("input", () => {
    play(false);
    draw(slider.valueAsNumber);
  });
  addEventListener("resize", () => draw(slider.valueAsNumber));
  play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
  draw(0);
  requestAnimationFrame(tick);
}
