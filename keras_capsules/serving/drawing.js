// Gradio runs this with the component's `element`, and `trigger` to send an event.
const canvas = element.querySelector("canvas");
const pen = canvas.getContext("2d");
let last = null;

function clear() {
  pen.fillStyle = "white";
  pen.fillRect(0, 0, canvas.width, canvas.height);
}

function draw(event) {
  const scale = canvas.width / canvas.clientWidth;
  const point = [event.offsetX * scale, event.offsetY * scale];
  Object.assign(pen, { lineWidth: 18, lineCap: "round", strokeStyle: "black" });
  pen.beginPath();
  pen.moveTo(...(last ?? point));
  pen.lineTo(...point);
  pen.stroke();
  last = point;
}

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  draw(event);
};
canvas.onpointermove = (event) => last && draw(event);
canvas.onlostpointercapture = () => {
  last = null;
  trigger("input", { png: canvas.toDataURL("image/png").split(",")[1] });
};
element.querySelector("button").onclick = () => {
  clear();
  trigger("input", { png: "" });
};
clear();
