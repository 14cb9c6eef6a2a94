(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* For a load that fits, the door passes the class that was named, and otherwise only zeros. *)
From Coq Require Import Lia.
From Pacer.model Require Import Fitting.

Definition foretold (class : N -> N) q := match q with Wanted _ _ => 0 | Named _ j => class j end.

Fixpoint safe (F : filler handoff question streams) class (goal : tunnel -> streams -> Prop)
    (work : program handoff question tunnel) z :=
  match work with
  | Done t => goal t z
  | Tell h rest => safe F class goal rest (tell F h z)
  | Ask q rest => answer F q z = foretold class q /\ safe F class goal (rest (foretold class q)) z
  end.

Lemma planned_shape c class k : planned c class k ->
  match sender k with Client => next k = None | Server => next k = None -> rounds k = [] end.
Proof.
  destruct 1 as [|k _]; [reflexivity|]. unfold as_planned.
  destruct (sender k) eqn:S; [destruct (rounds_after _ _ _)|destruct (next k)];
    cbn; rewrite S; now cbn.
Qed.

Lemma enough_further c slots from from' to :
  (forall f, from f <= from' f) -> enough c slots from to -> enough c slots from' to.
Proof.
  intros Le E f Lt. specialize (Le f). destruct (E f) as [? ?]; [lia|].
  split; [assumption|]. unfold connected in *. lia.
Qed.

Lemma fill_grows p m w : m <= fill p m w.
Proof. unfold fill, connected. destruct (_ <=? _); lia. Qed.

(* A slot that goes to a flow which needs it is one less to find. *)
Lemma enough_spent c a b f from to w : to f <= w ->
  enough c (a ++ f :: b) from to ->
  enough c (a ++ b) (put from f (fill (payload c) (from f) w)) to.
Proof.
  intros Written E g. unfold put. specialize (E g).
  rewrite !(count_occ_In N.eq_dec), !count_occ_app in *. cbn [count_occ] in E.
  destruct (N.eqb_spec g f) as [->|Other].
  - destruct (N.eq_dec f f); [|easy]. unfold fill, reach, connected in *.
    set (x := count_occ _ a f) in *. set (y := count_occ _ b f) in *.
    replace (N.of_nat (x + S y)) with (N.of_nat (x + y) + 1) in E by lia.
    destruct (N.leb_spec w (N.max (from f) 2 + 2 * payload c * 1 + 1)); [lia|].
    intro Lt. destruct E as [_ E]; [lia|]. destruct (x + y)%nat; lia.
  - destruct (N.eq_dec f g); [congruence|assumption].
Qed.

Section OneLoad.
  Variables (c : schedule) (class : N -> N) (T : tenants) (L : load).
  Hypothesis Names : forall j, named T j = class j.
  Hypothesis Fits : forall k, planned c class k -> fits_turn c T L k.

  Definition between k z := sent_before L (turn k + 1) z /\ forall s, awaited z s = [].

  Definition covered k z n :=
    exists slots, N.of_nat (length slots) <= n /\
      enough c slots (filled z (sender k)) (L (turn k + 1) (sender k)).

  Definition within k z src flying :=
    sent_before L (turn k) z /\ awaited z (sender k) = [] /\ awaited z (peer (sender k)) = flying /\
    heard z (sender k) + pause (this k) <= due src /\ covered k z (left src).

  Definition invariant t z :=
    let k := at_turn t in
    planned c class k /\ more t = false /\ (forall s, heard z s <= now (net t)) /\
    match stage t with
    | Resting _ _ => sender k = Server /\ next k = None /\ between k z
    | Deciding when => sender k = Client /\ heard z Server + decide c <= when /\ between k z
    | Sending src flying => within k z src flying
    end.

  Lemma begins t z from k :
    planned c class k -> more t = false -> (forall s, heard z s <= now (net t)) ->
    sent_before L (turn k) z -> (forall s, awaited z s = []) -> heard z (sender k) <= from ->
    invariant (begin t from k) z.
  Proof.
    intros P ? ? Sent ? ?. repeat split; cbn; auto; [lia|].
    destruct (has_cells _ _ _ _ (Fits k P)) as (slots & ? & E).
    exists slots. split; [assumption|]. eapply enough_further; [apply Sent|exact E].
  Qed.

  Lemma goes_on t z from :
    planned c class (at_turn t) -> more t = false -> (forall s, heard z s <= now (net t)) ->
    between (at_turn t) z -> heard z (peer (sender (at_turn t))) <= from ->
    invariant (begin t from (as_planned c class (at_turn t))) z.
  Proof.
    intros P ? ? [? ?] ?. set (k := at_turn t) in *.
    assert (E : turn (as_planned c class k) = turn k + 1 /\
                sender (as_planned c class k) = peer (sender k)).
    { unfold as_planned.
      destruct (sender k) eqn:S; [destruct (rounds_after _ _ _)|destruct (next k)];
        cbn; now rewrite S. }
    destruct E as [E1 E2]. apply begins; rewrite ?E1, ?E2; auto. now constructor.
  Qed.

  Lemma all_sent k z :
    planned c class k -> sent_before L (turn k) z -> covered k z 0 -> sent_before L (turn k + 1) z.
  Proof.
    intros P Sent ([|] & Length & E) s f; [|cbn in Length; lia].
    assert (s = sender k \/ s = peer (sender k)) as [->| ->] by (destruct s, (sender k); auto).
    - apply N.nlt_ge. intro Lt. now destruct (E f Lt).
    - rewrite (listener_needs_none _ _ _ _ (Fits k P)). apply Sent.
  Qed.

  Lemma not_wanted k z now s :
    planned c class k -> rounds k = [] -> next k = None -> sent_before L (turn k + 1) z ->
    answer (fillers c T) (Wanted now s) z = 0.
  Proof.
    intros P R X Sent. cbn. destruct (existsb _ _) eqn:E; [|reflexivity].
    apply existsb_exists in E as (f & _ & E). now rewrite (is_over _ _ _ _ (Fits k P)) in E.
  Qed.

  Lemma fills k z src flying now slot floor :
    planned c class k -> within k z src flying -> 0 < left src -> due src <= now ->
    within k (tell (fillers c T) (Fill now (sender k) slot) z) (advance floor src) (slot :: flying).
  Proof.
    intros P (Sent & Mine & Theirs & Paused & slots & Length & E) Left Due.
    pose proof (is_prompt _ _ _ _ (Fits k P) z now) as Prompt.
    pose proof (shares _ _ _ _ (Fits k P) z now) as Shares. cbn zeta in Prompt, Shares.
    specialize (fun f => Prompt f Sent Mine ltac:(lia)).
    unfold within, covered, sent_before. cbn [tell fillers filled awaited heard advance due left].
    set (further := match find _ _ with Some f => _ | None => _ end).
    assert (Grows : forall f, filled z (sender k) f <= further f).
    { intro g. subst further. destruct (find _ _) as [f|]; [|lia]. unfold put.
      destruct (N.eqb_spec g f) as [->|]; [apply fill_grows|lia]. }
    unfold for_side. rewrite !eqb_reflx. repeat split.
    - intros s f. specialize (Sent s f). specialize (Grows f). destruct s, (sender k); cbn; lia.
    - now destruct (sender k).
    - now rewrite Theirs.
    - lia.
    - assert (Over : (forall g, ~ filled z (sender k) g < L (turn k + 1) (sender k) g) ->
        exists slots, N.of_nat (length slots) <= left src - 1 /\
          enough c slots further (L (turn k + 1) (sender k))).
      { intro None. exists []. split; [cbn; lia|]. intros g ?. destruct (None g).
        specialize (Grows g). lia. }
      subst further. destruct (find _ _) as [f|] eqn:Found.
      + apply find_some in Found as [_ Pending].
        destruct (N.lt_ge_cases (filled z (sender k) f) (L (turn k + 1) (sender k) f)) as [Lt|].
        * destruct (in_split f slots) as (a & b & ->); [now apply E|]. exists (a ++ b). split.
          { rewrite app_length in *. cbn [length] in Length. lia. }
          apply enough_spent; [now apply Prompt|assumption].
        * apply Over. intros g Lt. specialize (Shares f g Sent Lt Pending). lia.
      + apply Over. intros g Lt. destruct (Prompt g Lt) as (Pending & _ & Listed).
        rewrite (find_none _ _ Found g) in Pending; [easy|now right].
  Qed.

  Notation keeps work z := (safe (fillers c T) class invariant work z).

  Lemma keeps_slot t z s floor src flying :
    invariant t z -> stage t = Sending src flying -> keeps (on_slot t s floor src flying) z.
  Proof.
    intros I Stage. unfold on_slot. destruct (_ && _) eqn:Go; [|exact I].
    apply andb_prop in Go as [[Side [Left%N.ltb_lt Due%N.leb_le]%andb_prop]%andb_prop _].
    destruct I as (P & More & Heard & W). rewrite Stage in W.
    assert (s = sender (at_turn t)) as -> by now destruct s, (sender (at_turn t)).
    pose proof (fills _ _ _ _ _ (slots t) floor P W Left Due) as W'. cbn [safe].
    destruct (asks _ _) eqn:Asks; cbn [Check safe foretold]; [split|]; try (now repeat split; try apply W').
    unfold asks in Asks. pose proof (planned_shape _ _ _ P) as Shape.
    destruct W' as (Sent & _ & _ & _ & Covered).
    destruct (sender (at_turn t)) eqn:S, (rounds (at_turn t)) eqn:R; try easy.
    apply N.eqb_eq in Asks. rewrite Asks in Covered. eauto using not_wanted, all_sent.
  Qed.

  Lemma keeps_arrival t z slot src flying :
    invariant t z -> stage t = Sending src flying -> keeps (on_arrival c t slot src flying) z.
  Proof.
    intros I Stage. unfold on_arrival. destruct (existsb _ _); [|exact I].
    destruct I as (P & More & Heard & W). rewrite Stage in W. cbn [safe].
    set (k := at_turn t) in *. set (z' := tell _ _ z).
    assert (Heard' : forall s, heard z' s <= now (net t)).
    { intro s. cbn. unfold for_side. destruct (eqb _ _); [lia|apply Heard]. }
    assert (W' : within k z' src (remove N.eq_dec slot flying)).
    { destruct W as (? & ? & <- & ? & ?). repeat split; auto; cbn; unfold for_side;
        now destruct (sender k). }
    destruct (remove _ _ _); [destruct (left src) eqn:Left|]; try (now repeat split; try apply W').
    destruct W' as (Sent & Mine & Theirs & _ & Covered). rewrite Left in Covered.
    assert (B : between k z').
    { split; [now apply all_sent|]. intro s. now destruct s, (sender k). }
    pose proof (goes_on t z' (now (net t)) P More Heard' B (Heard' _)) as Next.
    unfold whole, as_planned in *. fold k in Next |- *. pose proof (Heard' Server).
    destruct (sender k) eqn:S; [|destruct (next k) eqn:X; [exact Next|]];
      repeat split; try apply B; auto. lia.
  Qed.

  Lemma keeps_any t z e : invariant t z -> keeps (shaper c t e) z.
  Proof.
    intro I. pose proof I as (P & More & Heard & W).
    pose proof (planned_shape _ _ _ P) as Shape.
    destruct e as [d|s n|s n|s h|slot|s|s floor]; cbn [shaper].
    - repeat split; auto. intro s. specialize (Heard s). cbn. lia.
    - exact I.
    - exact I.
    - now destruct (0 <? _).
    - destruct (stage t) eqn:Stage; try exact I. now apply keeps_arrival.
    - destruct s, (stage t) as [look idle_at| |when]; try exact I; (destruct (_ <=? _); [|exact I]).
      + destruct W as (S & X & B). rewrite S in Shape.
        split; [eapply not_wanted; eauto; apply B|]. cbn [safe foretold N.ltb N.compare].
        destruct (_ <=? _); [|now repeat split; try apply B].
        generalize (goes_on t z _ P More Heard B (Heard _)). unfold as_planned. now rewrite S, X.
      + destruct W as (S & When & B). rewrite S in Shape. split; [apply Names|].
        generalize (goes_on t z (when - decide c) P More Heard B). unfold as_planned.
        rewrite S. cbn [foretold peer]. intro Next. specialize (Next ltac:(lia)).
        destruct (rounds_after _ _ _) eqn:R; [|exact Next]. split.
        * eapply not_wanted; eauto; [|apply B]. unfold rounds_after in R.
          now destruct (if _ =? _ then _ else _).
        * cbn [safe foretold]. now rewrite More.
    - destruct (stage t) eqn:Stage; try exact I. now apply keeps_slot.
  Qed.
End OneLoad.

Lemma safe_together F1 F2 class goal1 goal2 work : forall z1 z2 values,
  safe F1 class goal1 work z1 -> safe F2 class goal2 work z2 ->
  let a := execute F1 work z1 values in
  let b := execute F2 work z2 values in
  shown a = shown b /\ door a = door b /\ goal1 (shown a) (hidden a) /\ goal2 (shown b) (hidden b).
Proof.
  induction work as [| |q rest IH]; intros z1 z2 values; cbn; auto.
  intros [-> ?] [-> ?]. now apply IH.
Qed.

Theorem one_class_one_door c class T1 T2 up A n :
  fits c class T1 -> fits c class T2 ->
  door (run (shaper c) (at_click c up) (fillers c T1) A n) =
  door (run (shaper c) (at_click c up) (fillers c T2) A n).
Proof.
  intros (Names1 & L1 & Start1 & Fits1) (Names2 & L2 & Start2 & Fits2).
  set (together (a b : world tunnel streams) :=
         shown a = shown b /\ door a = door b /\
         invariant c class L1 (shown a) (hidden a) /\ invariant c class L2 (shown b) (hidden b)).
  assert (Steps : forall events a b, together a b ->
    together (steps (shaper c) (fillers c T1) events a) (steps (shaper c) (fillers c T2) events b)).
  { induction events as [|e events IH]; intros a b H; [exact H|]. apply IH.
    destruct H as (E & D & I1 & I2). rewrite <- E, <- D in *.
    eapply safe_together; now apply keeps_any. }
  enough (H : together (run (shaper c) (at_click c up) (fillers c T1) A n)
                       (run (shaper c) (at_click c up) (fillers c T2) A n)) by apply H.
  induction n as [|n IH]; cbn [run].
  - do 2 (split; [reflexivity|]).
    split; (eapply begins; [eassumption|constructor|..]); cbn; try easy; try lia;
      intros s f; cbn; now rewrite ?Start1, ?Start2.
  - rewrite (proj1 IH). now apply Steps.
Qed.
